"""YOLO: a text file for each picture, and the class names in `data.yaml` or a list."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from omniflex_edge.datasets import parts
from omniflex_edge.datasets.boxes import annotations
from omniflex_edge.datasets.boxes.annotations import Annotation, Box, Faults, Labels
from omniflex_edge.datasets.boxes.index import Index
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.tree import File
from omniflex_edge.models.limits import MAX_OBJECT_CLASSES
from omniflex_edge.support.errors import InputError, one_line
from omniflex_edge.support.progress import log

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels", "predefined_classes.txt")
_IN_PIXELS = 2
"""A share of the picture is never this large."""


def read(index: Index, faults: Faults, known: Sequence[str]) -> Labels | None:
    """Without names of its own, a class's number is that of `known`."""
    texts = [file for file in index.ending_in(".txt") if file.name.lower() not in _NAME_LISTS]
    paired = list(filter(index.has_picture, texts))
    lines = (line for file in paired for line in annotations.text(file, "replace").splitlines())
    if not any(map(_is_box, lines)):
        return None
    settings = _settings(index)
    names = _names(index, settings) or list(known)
    labels = Labels("YOLO", faults, names=names, in_fractions=True)
    folders = {index.steps(file)[:-1] for file in paired}
    for file in texts:
        is_label = index.has_picture(file) or (
            index.steps(file)[:-1] in folders
            and any(map(_is_box, annotations.text(file, "replace").splitlines()))
        )
        if is_label and (picture := index.picture(file.name, file, faults)):
            boxes = _boxes(file, index.shown(file), labels, "kpt_shape" in settings)
            part = _stated_part(index.steps(picture), settings)
            labels.add(picture, Annotation(boxes, part=part), index.shown(file))
    if not names:
        log.warning(
            "The YOLO classes go by their numbers. A data.yaml or classes.txt would name them"
        )
        used = (int(box.label) for each in labels.pictures.values() for box in each.boxes)
        labels.names = list(map(str, range(max(used, default=0) + 1)))
    # A picture without objects needs no file. Elsewhere, as in a folder of plots, it is unlabelled.
    labelled = {index.steps(picture)[:-1] for picture in labels.pictures}
    for picture in index.pictures:
        if picture not in labels.pictures and index.steps(picture)[:-1] in labelled:
            part = _stated_part(index.steps(picture), settings)
            labels.pictures[picture] = Annotation([], part=part)
            faults.add("pictures without a label file, taken to be empty", index.shown(picture))
    return labels


def _cells(line: str) -> list[str]:
    words = re.split(r"[\s;]+", line.strip())
    return [word.strip(",") for word in words] if len(words) > 1 else line.split(",")


def _is_box(line: str) -> bool:
    with suppress(ValueError):
        return len([annotations.number(cell) for cell in _cells(line)[1:]]) >= 4
    return False


def _boxes(file: File, shown: str, labels: Labels, has_keypoints: bool) -> list[Box]:
    boxes = []
    for row, line in enumerate(annotations.text(file, "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        place = f"{shown} line {row}"
        try:
            kind, *values = map(annotations.number, _cells(line))
            edges = _edges(values[:4] if has_keypoints or len(values) == 5 else values)
            box = Box.of(str(int(kind)), edges, place)
        except (ValueError, OverflowError):
            labels.faults.add(annotations.UNREADABLE_BOX, place)
            continue
        if max(edges) > _IN_PIXELS:
            labels.faults.add("boxes in pixels, not shares of the picture, left out", place)
        elif not (kind.is_integer() and 0 <= kind < (len(labels.names) or MAX_OBJECT_CLASSES)):
            labels.faults.add("boxes with a number that no class has, left out", place)
        else:
            boxes.append(box._replace(label=labels.names[int(kind)]) if labels.names else box)
    return boxes


def _edges(values: list[float]) -> list[float]:
    """From a centre and a size, or from the corners of an outline or a turned box."""
    if len(values) > 4 and len(values) % 2 == 0:
        return [end(values[axis::2]) for end in (min, max) for axis in (0, 1)]
    x, y, width, height = values
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _settings(index: Index) -> dict[str, Any]:
    """`data.yaml`, which may lie beside a `train` or `test` folder that was named alone."""
    import yaml

    files = sorted(index.ending_in(".yaml", ".yml"), key=lambda file: file.name != "data.yaml")
    if (beside := index.path.resolve().with_name("data.yaml")).is_file():
        files += [beside] * bool(parts.named(index.root.name))
    for file in files:
        if "names" in (text := annotations.text(file)):
            try:
                # This loader builds only text, lists and tables, so a class may be called `no`.
                found = yaml.load(text, yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                raise InputError(f"{file} cannot be read as YAML: {one_line(error, 200)}") from None
            if isinstance(found, dict) and "names" in found:
                return found | {"file": file}
    return {}


def _names(index: Index, settings: dict[str, Any]) -> list[str]:
    lists = [f for f in index.ending_in(".txt", ".labels") if f.name.lower() in _NAME_LISTS]
    names, file = settings.get("names"), settings.get("file")
    if not isinstance(names, list | dict):
        if not (file := next(iter(index.ending_in(".names") + lists), None)):
            return []
        names = annotations.text(file).strip().splitlines()
    try:
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        names = list(map(annotations.class_name, names))
    except (KeyError, ValueError):
        raise InputError(f"{file} must name each class, from number 0 on, without gaps") from None
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{file} names two classes {twice!r}")
    return names


def _stated_part(steps: tuple[str, ...], settings: dict[str, Any]) -> Part | None:
    """By the last telling folder of `data.yaml`'s paths, which may be another computer's."""
    for part in parts.PARTS:
        paths = settings.get(part, [])
        for path in paths if isinstance(paths, list) else [paths]:
            names = re.split(r"[/\\]", path) if isinstance(path, str) else []
            telling = [name for name in names if name not in ("", ".", "..", "images")]
            if telling and telling[-1] in steps[:-1]:
                return part
    return None
