"""The first release's split: a seeded shuffle of each class, drawn anew when the class changes.

The paper's datasets never change, and keep it for validation. For a user's data it shows which
pictures a version 1 run or bundle learnt from.
"""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import fingerprints, pictures, tree
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.support.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Set aside `share` of each class's different images: at least one, and never the last.

    Returns what is kept and what is held out. Copies follow the first of their kind, even
    when they are labelled differently.
    """
    _, originals, kinds = np.unique(
        fingerprints.prepared(split), return_index=True, return_inverse=True
    )
    first, originals = originals[kinds], np.sort(originals)
    labels = split.labels[originals]
    chosen = np.zeros(len(split), bool)
    for label in np.unique(labels):
        members = originals[labels == label]
        count = min(max(1, round(share * len(members))), len(members) - 1)
        # NumPy promises that RandomState, unlike Generator, gives the same order in every release.
        chosen[np.random.RandomState(label).permutation(members)[:count]] = True
    held = chosen[first]
    return split[np.flatnonzero(~held)], split[np.flatnonzero(held)]


def with_validation(dataset: Dataset) -> Dataset:
    if dataset.validation is not None:
        return dataset
    train, validation = hold_out(dataset.train, VALIDATION_SHARE)
    return dataclasses.replace(dataset, train=train, validation=validation)


def redrawn(dataset: Dataset) -> Dataset:
    """A folder that has no test part of its own, as the first release split it."""
    return _drawn(dataset, _pool(dataset))


def recovered(dataset: Dataset, digest: str, images: int) -> Dataset | None:
    """The dataset that had `digest`, and `images` for training and testing, if it is still here.

    Where a folder has grown since, the guesses are its oldest files and those named first.
    """
    for reading in _readings(dataset):
        for guess in _guesses(reading, images):
            for form in (guess, with_validation(guess)):
                if form.digest == digest:
                    return form
    return None


def _readings(dataset: Dataset) -> Iterator[Dataset]:
    """The first release scaled tall pictures in another order, which moves a pixel by up to 1."""

    def reread(split: Split) -> Split:
        paths = [Path(file) for file in _files(split)]
        pixels = pictures.read_all(paths, dataset.preprocessing, rows_first=False)
        return dataclasses.replace(split, raw=pixels)

    yield dataset
    if dataset.kind == "folder":
        with suppress(InputError):
            if (again := dataset.map(reread)).digest != dataset.digest:
                yield again


def _guesses(dataset: Dataset, images: int) -> Iterator[Dataset]:
    if dataset.train:
        yield dataset
    if dataset.kind != "folder":
        return
    pool = _pool(dataset)
    yield _drawn(dataset, pool)
    for kept in _earlier(pool, images):
        yield _drawn(dataset, pool[np.sort(kept)])
        if dataset.train:
            old = {_files(pool)[index] for index in kept}
            train, test = (
                split[np.flatnonzero([file in old for file in _files(split)])]
                for split in (dataset.train, dataset.test)
            )
            yield dataclasses.replace(dataset, train=train, test=test)


def _earlier(pool: Split, images: int) -> Iterator[NDArray[np.intp]]:
    """Guesses at which of the pictures were there when there were only `images`."""
    if not 0 < images < len(pool):
        return
    paths = [Path(file) for file in _files(pool)]
    if all(path.is_file() for path in paths):
        times = np.array([(s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)])
        # A copy may keep its modification time, but not the time at which it arrived.
        for column in times.T:
            yield np.argsort(column, kind="stable")[:images]
    labels = np.unique(pool.labels)
    added, left_over = divmod(len(pool) - images, len(labels))
    if not left_over:
        numbered = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), p.name) for p in paths]
        order = np.argsort(numbered, kind="stable")
        yield np.concatenate([order[pool.labels[order] == label][:-added] for label in labels])


def _drawn(dataset: Dataset, pool: Split) -> Dataset:
    train, test = hold_out(pool, TEST_SHARE)
    return dataclasses.replace(dataset, train=train, test=test)


def _pool(dataset: Dataset) -> Split:
    """The training and test pictures together, in the order in which they were listed."""
    pool = Split.joined(dataset.train, dataset.test)

    def place(index: int) -> list[tuple[bool, str]]:
        *folders, name = PurePath(tree.plain(_files(pool)[index])).parts
        return [*((True, folder) for folder in folders), (False, name)]

    return pool[np.array(sorted(range(len(pool)), key=place), np.intp)]


def _files(split: Split) -> tuple[str, ...]:
    return split.files or ()
