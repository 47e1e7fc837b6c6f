"""What the label files of any format say, and what is wrong with them."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from omniflex_edge.datasets import tree
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.tree import File

MAX_LABEL_BYTES = 512 * 2**20
UNREADABLE_BOX = "boxes that cannot be read, and are left out"
UNREADABLE_FILE = "label files that cannot be read, whose pictures are left out"
_MOST_NAMED = 5


class Box(NamedTuple):
    label: str
    edges: tuple[float, float, float, float]
    """Left, top, right and bottom."""
    place: str
    """Where the labels have it."""

    @classmethod
    def of(cls, label: object, edges: list[float], place: str) -> "Box":
        """Raises `ValueError` for a box without a name, or without four numbers."""
        left, top, right, bottom = edges
        if not all(map(math.isfinite, edges)):
            raise ValueError
        return cls(class_name(label), (left, top, right, bottom), place)

    @classmethod
    def sized(cls, label: object, values: list[Any], place: str) -> "Box":
        """From the left, top, width and height."""
        left, top, width, height = map(number, values)
        return cls.of(label, [left, top, left + width, top + height], place)


class Annotation(NamedTuple):
    """Of one picture."""

    boxes: list[Box]
    size: tuple[float, float] | None = None
    """The height and width that the edges refer to, if the labels say."""
    part: Part | None = None


@dataclass
class Faults:
    places: dict[str, list[str]] = field(default_factory=dict)
    """By the kind of fault."""

    def add(self, kind: str, place: object) -> None:
        self.places.setdefault(kind, []).append(tree.text(place))

    def sentences(self) -> tuple[str, ...]:
        return tuple(
            f"{kind[0].upper()}{kind[1:]}: {len(places):,} ({'; '.join(places[:_MOST_NAMED])}"
            f"{'; ...' * (len(places) > _MOST_NAMED)})."
            for kind, places in self.places.items()
        )


@dataclass
class Labels:
    format: str
    faults: Faults
    pictures: dict[File, Annotation] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    """The classes in their order, if the format gives them one."""
    in_fractions: bool = False
    """Whether the edges are shares of the upright picture, and not pixels."""
    skipped: set[File] = field(default_factory=set)
    """Pictures whose labels are among the faults."""

    def add(self, picture: File, annotation: Annotation, place: str) -> None:
        first = self.pictures.setdefault(picture, annotation)
        if sorted(box[:2] for box in first.boxes) != sorted(box[:2] for box in annotation.boxes):
            self.faults.add("second, different labels for a picture, which are left out", place)


def class_name(label: object) -> str:
    given = str(label) if isinstance(label, str | int) else ""
    if not (name := re.sub(r"[\s\0-\x1f]+", " ", tree.plain(given)).strip()):
        raise ValueError("a class has no name")
    return name


def number(value: Any) -> float:
    """Some tools write the decimal comma of their user's language."""
    return float(str(value).replace(",", "."))


def stated_size(height: Any, width: Any) -> tuple[float, float] | None:
    """Tools write 0, or nothing, for a size that they do not know."""
    try:
        size = number(height), number(width)
    except ValueError:
        return None
    return size if all(0 < side < math.inf for side in size) else None


@contextmanager
def needing_keys() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"an entry lacks its {error}") from None


def content(file: File) -> bytes:
    if not tree.size(file):
        return b""
    with parsing(file, "a label file"), tree.opened(file, MAX_LABEL_BYTES) as stream:
        return stream.read()


def text(file: File, errors: str = "strict") -> str:
    data = content(file)
    with parsing(file, "UTF-8 text"):
        return data.decode(json.detect_encoding(data), errors)
