"""A teacher that has seen a dataset and its unlabelled pictures."""

import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, Split, pictures, tree, unlabelled
from omniflex_edge.datasets.base import Labels, Pixels
from omniflex_edge.datasets.tree import File
from omniflex_edge.datasets.unlabelled import Unlabelled
from omniflex_edge.graph import Floats
from omniflex_edge.jobs.executor import Executor
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.teaching import features, labeller
from omniflex_edge.teaching.teacher import Teacher
from omniflex_edge.training.examples import Examples

Indices = NDArray[np.intp]
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    """What `--unlabelled` and `--teacher` name."""

    folder: Path
    teacher: Teacher

    @classmethod
    def of(cls, folder: PathLike | None, teacher: PathLike | None) -> "Source | None":
        """Refuses what it can before any work."""
        if folder is None:
            if teacher is not None:
                raise InputError("--teacher needs --unlabelled pictures to label")
            return None
        unlabelled.find(Path(folder))
        return cls(Path(folder), Teacher.named(teacher))

    @contextmanager
    def tutor(self, data: Dataset, executor: Executor) -> Iterator["Tutor"]:
        """`data` has a validation split."""
        if data.kind == "boxes":
            raise InputError("--unlabelled is for classifiers, and this dataset has boxes")
        own = pictures.find(data.path) if data.path else []
        with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as scratch:
            found = unlabelled.read(self.folder, data, Path(scratch))
            yield Tutor(self.teacher, data, found, {tree.text(f): f for f in own}, executor)


@dataclass(frozen=True, eq=False)
class Tutor:
    """Only the labels of `data.train` ever reach its fit."""

    teacher: Teacher
    data: Dataset
    unlabelled: Unlabelled
    files: dict[str, File]
    """The dataset's, by the names that its splits give them."""
    executor: Executor

    @property
    def digest(self) -> str:
        return hashlib.sha256((self.teacher.identity + self.unlabelled.digest).encode()).hexdigest()

    def look(self) -> None:
        """Make the teacher's pass now, so that it fails or ends before any training."""
        self._features  # noqa: B018

    @cached_property
    def _features(self) -> list[Floats]:
        """Of the training, validation, test and unlabelled pictures."""
        splits = self.data.train, self.data.validation or self.data.train[:0], self.data.test
        others: Iterable[File | Pixels] = self.unlabelled.files
        if not self.files:
            # A dataset of arrays has no finer pictures, and both kinds must look alike.
            rows = np.arange(len(self.unlabelled.files))[:, None]
            others = (self.unlabelled.pixels[row][0] for row in rows)
        views = itertools.chain(*map(self._views, splits), map(self._view, others))
        ends = np.cumsum([*map(len, splits), len(self.unlabelled.files)])
        log.info(f"The teacher {self.teacher.name} looks at {ends[-1]:,} pictures.")
        return np.split(features.of(self.teacher, views, int(ends[-1]), self.executor), ends[:-1])

    def _views(self, split: Split) -> Iterator[Pixels]:
        return map(
            self._view, map(self.files.__getitem__, split.files) if split.files else split.pixels()
        )

    def _view(self, source: File | Pixels) -> Pixels:
        return pictures.read_smoothly(source, self.data.preprocessing, features.SIDE)

    @cached_property
    def altered_copies(self) -> NDArray[np.bool_]:
        """Which unlabelled pictures are test pictures that were mirrored, cropped or the like."""
        train, _, test, others = self._features
        return labeller.copies(others, test, train)

    @cached_property
    def _others(self) -> Floats:
        return self._features[3][~self.altered_copies]

    def _fitted(self, rows: Indices | slice = slice(None)) -> labeller.Labeller:
        train, classes = self._features[0], len(self.data.class_names)
        return labeller.Labeller.fit(
            train[rows], self.data.train.labels[rows], self._others, classes
        )

    @cached_property
    def whole(self) -> labeller.Labeller:
        return self._fitted()

    @cached_property
    def rows(self) -> Indices:
        """Of the unlabelled pictures that belong to some class."""
        return np.flatnonzero(~self.altered_copies)[self.whole.belonging]

    @cached_property
    def chances(self) -> Floats:
        """Of each class, for each of those."""
        return self.whole.chances(self._features[3][self.rows])

    def held_out(self, folds: Sequence[tuple[Indices, Indices]], mirrored: bool = False) -> Floats:
        """The chances for each fold's scored images, from a fit on its others.

        The indices count the training images, and then the validation images.
        """
        count, pool = len(self.data.train), np.concatenate(self._features[:2])
        if mirrored:
            assert self.data.validation
            scored = np.concatenate([own for _, own in folds])
            views = self._views(Split.joined(self.data.train, self.data.validation)[scored])
            pool[scored] = features.of(
                self.teacher, (v[:, ::-1] for v in views), len(scored), self.executor
            )
        return np.concatenate(
            [self._fitted(rows[rows < count]).chances(pool[own]) for rows, own in folds]
        )

    def test_answers(self) -> Labels:
        return self.whole.chances(self._features[2]).argmax(1)

    def summaries(self, rows: Indices) -> Floats:
        """Of these unlabelled pictures: a few numbers each, of unit length."""
        return self.whole.summaries(self._features[3][rows])

    @cached_property
    def examples(self) -> Examples:
        train = self.data.train
        truth = np.eye(len(self.data.class_names), dtype=np.float32)[train.labels]
        chances = np.concatenate([truth, self.chances])
        return Examples(train, self.unlabelled.pixels, self.rows, chances)

    def sampled(self) -> Dataset:
        """With enough training pictures, labelled or model-labelled, to choose a recipe by."""
        return replace(self.data, train=self.examples.sample(2000))

    def fingerprints(self) -> Fingerprints:
        """Of the model-labelled pictures."""
        found, rows = self.unlabelled, self.rows
        own = found.originals[rows], found.prepared[rows], found.hashes[rows]
        return Fingerprints.of_others(*own, self.chances.argmax(1))
