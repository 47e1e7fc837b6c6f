"""A dataset of boxes, split once, whose pictures can then be read at any size."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omniflex_edge.datasets import copies, folder, pictures, scoring, splits, tree
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.boxes import placement, sides
from omniflex_edge.datasets.boxes.annotations import Labels
from omniflex_edge.datasets.boxes.index import Index
from omniflex_edge.datasets.checks import DEFAULT_SIZE, check_shape
from omniflex_edge.datasets.parts import PARTS, Part
from omniflex_edge.datasets.review import reviewed
from omniflex_edge.datasets.tree import File
from omniflex_edge.models.limits import MAX_OBJECT_CLASSES
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar, log

_FEWEST_PICTURES = 8


@dataclass(frozen=True)
class BoxedPictures:
    name: str
    class_names: tuple[str, ...]
    parts: dict[Part, Split]
    """As they were given, at one small size, so that no split depends on the model's."""
    files: dict[str, File]
    usual_size: tuple[int, int]
    """The median height and width of the pictures."""
    faults: tuple[str, ...]
    """A sentence for each kind of fault in the labels."""

    @classmethod
    def of(cls, index: Index, labels: Labels) -> "BoxedPictures":
        for picture in index.pictures:
            if picture not in labels.pictures and picture not in labels.skipped:
                labels.faults.add("pictures without labels, left out", index.shown(picture))
        files, sizes, boxes = [f for f in index.pictures if f in labels.pictures], [], []
        with bar("Placing boxes", len(files), "picture") as progress:
            for file in files:
                sizes.append(pictures.geometry(file))
                shown = index.shown(file)
                boxes.append(placement.placed(labels.pictures[file], sizes[-1], labels, shown))
                progress.update()
        names = _checked_names(index, labels, {box.label for own in boxes for box in own})
        numbers, rows = (
            {name: number for number, name in enumerate(names)},
            np.empty(len(files), object),
        )
        for at, own in enumerate(boxes):
            rows[at] = np.array([(numbers[b.label], *b.edges) for b in own], np.float32).reshape(
                -1, 5
            )
        small = Preprocessing.for_shape((*DEFAULT_SIZE, 3))
        check_shape(index.root, small.shape, len(files))
        pixels, originals = pictures.read_with_fingerprints(files, small)
        texts = tuple(map(tree.text, files))
        whole = Split(pixels, np.zeros(len(files), np.int64), 255, texts, originals, boxes=rows)
        side = np.array(list(map(sides.of(index, labels).get, files)))
        parts = {part: whole[side == part] for part in PARTS if part in side}
        height, width = np.median([size[:2] for size in sizes], 0).astype(int).tolist()
        name, by_text = index.root.name, dict(zip(texts, files, strict=True))
        return cls(
            name, names, copies.grouped(parts, [name]), by_text, (height, width), _said(labels)
        )

    @cached_property
    def for_training(self) -> Dataset:
        """At the small size, with all three splits. It is gray if all the pictures are."""
        if "train" not in self.parts:
            raise InputError(f"{self.name} has test and validation pictures, but none to train on")
        if (count := len(np.unique(copies.ids(self.parts["train"])))) < _FEWEST_PICTURES:
            raise InputError(
                f"{self.name} has {count} different pictures to train on, and a detector needs "
                f"at least {_FEWEST_PICTURES}"
            )
        data = splits.with_validation(self._dataset(splits.separated(self.parts, [self.name])))
        for what, split in (("training", data.train), ("validation", data.validation)):
            if split and not len(split.objects):
                raise InputError(f"the {len(split):,} {what} pictures of {self.name} have no boxes")
        if all((split.raw == split.raw[..., :1]).all() for split in self.parts.values()):
            log.info("All the pictures are gray, so the model gets one channel")
            data = dataclasses.replace(
                data, preprocessing=Preprocessing.for_shape((*DEFAULT_SIZE, 1))
            )
        return reviewed(data)

    def for_scoring(self, class_names: Sequence[str]) -> Dataset:
        """With a model's class numbers. Without parts of its own, all of it is in `test`."""
        data = self._dataset(scoring.scored_parts(self.parts, [self.name]))
        return reviewed(scoring.relabelled(data, tuple(class_names)))

    def resized(self, data: Dataset, shape: Sequence[int]) -> Dataset:
        """One of those two datasets, read again for a model with this input."""
        prepared = Preprocessing.for_shape(tuple(shape))
        check_shape(self.name, prepared.shape, len(self.files))

        def read(split: Split) -> Split:
            files = [self.files[name] for name in split.files or ()]
            return dataclasses.replace(split, raw=pictures.read_all(files, prepared))

        return dataclasses.replace(data.map(read), preprocessing=prepared)

    def _dataset(self, parts: dict[Part, Split]) -> Dataset:
        prepared = Preprocessing.for_shape((*DEFAULT_SIZE, 3))
        train, test, names = parts["train"], parts["test"], self.class_names
        return Dataset(self.name, train, test, names, prepared, "boxes", parts.get("val"))


def _checked_names(index: Index, labels: Labels, used: set[str]) -> tuple[str, ...]:
    if not used:
        raise InputError(
            f"none of the {labels.format} boxes in {index.root} can be used. "
            + " ".join(labels.faults.sentences())
        )
    names = tuple(labels.names) or folder.in_order(used)
    if len(names) > MAX_OBJECT_CLASSES:
        raise InputError(
            f"{index.root} has {len(names):,} classes, and the limit is {MAX_OBJECT_CLASSES}"
        )
    return names


def _said(labels: Labels) -> tuple[str, ...]:
    for sentence in (sentences := labels.faults.sentences()):
        log.warning(sentence)
    for kind, places in labels.faults.places.items():
        log.debug("\n  ".join([f"All {kind}:", *places]))
    return sentences
