"""A user's pictures, in a folder or a zip file."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import copies, layouts, pictures, splits, tree
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.checks import check_classes, check_shape, default_size
from omniflex_edge.datasets.layouts import Listing
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.review import warn_of_two_labels
from omniflex_edge.datasets.tree import File, Folder
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log


def load(path: Path, size: tuple[int, int] | None, gray: bool, crop: bool) -> Dataset:
    root = tree.root(path)
    listing = layouts.listing(root)
    names = _class_names(root, listing)
    shape = (*(size or default_size(_sizes(_files(listing)))), 1 if gray else 3)
    index = {name: number for number, name in enumerate(names)}
    parts = read(root, listing, index, Preprocessing.for_shape(shape, crop))
    images = (image for split in parts.values() for image in split.raw)
    if not gray and all((image == image[..., :1]).all() for image in images):
        log.info("All the pictures are gray, so the model gets one channel")
        shape = (*shape[:2], 1)
        parts = {p: dataclasses.replace(s, raw=s.raw[..., :1].copy()) for p, s in parts.items()}
    warn_of_two_labels(parts, names)
    parts = splits.separated(copies.grouped(parts, names), names)
    if (absent := np.setdiff1d(range(len(names)), parts["train"].labels)).size:
        raise splits.too_few(names[absent[0]])
    train, test, preprocessing = parts["train"], parts["test"], Preprocessing.for_shape(shape, crop)
    return Dataset(
        root.name, train, test, names, preprocessing, "folder", parts.get("val"), path=path
    )


def read(
    root: Folder, listing: Listing, index: dict[str, int], preprocessing: Preprocessing
) -> dict[Part, Split]:
    """The pictures of each part, labelled by `index`."""
    files = _files(listing)
    check_shape(root, preprocessing.shape, len(files))
    pixels, originals = pictures.read_with_fingerprints(files, preprocessing)
    labels = [index[name] for part in listing.values() for name in part for _ in part[name]]
    names = tuple(map(tree.text, files))
    whole = Split(pixels, np.array(labels, np.int64), files=names, originals=originals)
    parts, start = {}, 0
    for part, classes in listing.items():
        count = sum(map(len, classes.values()))
        parts[part] = whole[start : start + count]
        start += count
    return parts


def _files(listing: Listing) -> list[File]:
    return [file for classes in listing.values() for files in classes.values() for file in files]


def _class_names(root: Folder, listing: Listing) -> tuple[str, ...]:
    if "train" not in listing:
        raise InputError(f"{root} has test or validation pictures, but no train folder")
    train = listing["train"]
    for part, classes in listing.items():
        for name, files in classes.items():
            if not files:
                raise InputError(f"{root}: the class {name!r} has no pictures to train on")
            if name not in train:
                raise InputError(f"{root}: the class {name!r} is in {part}, but not in train")
    check_classes(root, len(train))
    return in_order(train)


def in_order(names: Collection[str]) -> tuple[str, ...]:
    """Folders named 0 to 10 get the indices 0 to 10."""
    return tuple(sorted(names, key=int) if all(map(str.isdecimal, names)) else sorted(names))


def _sizes(files: list[File]) -> Iterator[tuple[int, int]]:
    # Reading comes next, and names a broken picture together with any others.
    with suppress(InputError):
        yield from map(pictures.upright_size, files)
