"""Which pictures a run or bundle of version 1 learnt from. It kept only a digest of its data.

That release split each class by a seeded shuffle, which is drawn again here.
"""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import pictures, tree
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.splits import hold_out
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.support.errors import InputError

_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1


def _with_validation(dataset: Dataset) -> Dataset:
    if dataset.validation is not None:
        return dataset
    train, validation = hold_out(dataset.train, _VALIDATION_SHARE)
    return dataclasses.replace(dataset, train=train, validation=validation)


def earlier_splits(dataset: Dataset, recipe: Recipe) -> Iterator[Dataset]:
    """The other forms of `dataset` on which a stored run of this recipe still counts."""
    if recipe.name == "paper" and dataset.kind == "folder":
        yield _drawn(dataset, _pool(dataset))


def recovered(dataset: Dataset, digest: str, images: int) -> Dataset | None:
    """The dataset that had `digest`, and `images` for training and testing, if it is still here.

    Where a folder has grown since, the guesses are its oldest files and those named first.
    """
    for reading in _readings(dataset):
        for guess in _guesses(reading, images):
            for form in (guess, _with_validation(guess)):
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
    train, test = hold_out(pool, _TEST_SHARE)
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
