"""Labelled pictures as a trained model must get them: its preprocessing, and its class numbers."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import copies, folder, layouts, splits, tree
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.review import warn_of_two_labels
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log


def load_folder(path: Path, preprocessing: Preprocessing, class_names: tuple[str, ...]) -> Dataset:
    root = tree.root(path)
    listing = layouts.listing(root, class_names)
    names = folder.in_order({name for part in listing.values() for name in part if part[name]})
    index, class_names = _matched(root, names, class_names)
    parts = folder.read(root, listing, index, preprocessing)
    warn_of_two_labels(parts, class_names)
    parts = scored_parts(copies.grouped(parts, class_names), class_names)
    train, test = parts["train"], parts["test"]
    return Dataset(root.name, train, test, class_names, preprocessing, "folder", parts.get("val"))


def scored_parts(parts: dict[Part, Split], class_names: Sequence[str]) -> dict[Part, Split]:
    """A whole dataset is split as for training. Anything less is all for testing."""
    if "train" in parts and len(parts) > 1:
        return splits.separated(parts, class_names)
    scored = parts.get("test") or next(iter(parts.values()))
    return {"train": scored[:0], "test": scored}


def relabelled(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    index, class_names = _matched(dataset.name, dataset.class_names, class_names)
    renumbered = np.array([index[name] for name in dataset.class_names], np.int64)

    def relabel(split: Split) -> Split:
        if split.boxes is None:
            return dataclasses.replace(split, labels=renumbered[split.labels])
        boxes = split.boxes.copy()
        for at, own in enumerate(boxes):
            boxes[at] = np.column_stack([renumbered[own[:, 0].astype(int)], own[:, 1:]]).astype(
                own.dtype
            )
        return dataclasses.replace(split, boxes=boxes)

    return dataclasses.replace(dataset.map(relabel), class_names=class_names)


def extended(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    """The dataset numbered as a model's classes are, with its other classes after those."""
    found = numbers(dataset.class_names, class_names)
    return relabelled(dataset, (*class_names, *(n for n in dataset.class_names if n not in found)))


def numbers(names: Iterable[str], class_names: Sequence[str]) -> dict[str, int]:
    """The number of each name that is among `class_names`: exactly, or else in another case."""
    exact = {tree.plain(name): number for number, name in enumerate(class_names)}
    folded = {name.casefold(): number for name, number in exact.items()}
    found = {
        name: exact.get(tree.plain(name), folded.get(tree.plain(name).casefold())) for name in names
    }
    return {name: number for name, number in found.items() if number is not None}


def _matched(
    subject: object, names: tuple[str, ...], class_names: tuple[str, ...]
) -> tuple[dict[str, int], tuple[str, ...]]:
    """The model's number for each of the data's classes, and what to call the model's classes."""
    index = numbers(names, class_names)
    if not (unknown := [name for name in names if name not in index]):
        return index, class_names
    counting = tuple(map(str, range(len(class_names))))
    if len(names) == len(class_names) and counting in (names, class_names):
        log.warning(
            f"The classes of {subject} are matched to the model's by their order, as one side has "
            f"only numbers: {names[0]!r} is its {class_names[0]!r}, and so on"
        )
        index = {name: number for number, name in enumerate(names)}
        return index, names if class_names == counting else class_names
    some = ", ".join(map(repr, class_names[:10])) + ", ..." * (len(class_names) > 10)
    raise InputError(
        f"{subject} has the class {unknown[0]!r}, and the model knows only {some}. "
        "Pictures of other things belong in a folder of their own, for evaluate's --unknown"
    )
