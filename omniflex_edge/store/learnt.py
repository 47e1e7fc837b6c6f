"""`learnt.npz`: which pictures a model has learnt from, so that no score counts them unawares."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, Split, fingerprints, legacy, similar
from omniflex_edge.datasets.base import Fingerprints
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import replacing

if TYPE_CHECKING:
    from omniflex_edge.store.manifest import Manifest
    from omniflex_edge.store.runs import RunRecord

FILE = "learnt.npz"
_VERSION = 1


@dataclass(frozen=True, eq=False)
class Learnt:
    """Fingerprints of pictures, each both as it was stored and as the model got it."""

    trained: Fingerprints
    validated: Fingerprints
    """Of those that chose an epoch, a model or a threshold."""
    complete: bool = True
    """False if the model may have learnt from other pictures too."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Learnt":
        return cls(_both(dataset.train), _both(dataset.validation))

    @classmethod
    def unknown(cls) -> "Learnt":
        return cls(_both(None), _both(None), complete=False)

    def __or__(self, other: "Learnt") -> "Learnt":
        return Learnt(
            np.union1d(self.trained, other.trained),
            np.union1d(self.validated, other.validated),
            self.complete and other.complete,
        )

    def trained_on(self, split: Split) -> NDArray[np.bool_]:
        return _among(split, self.trained)

    def seen(self, split: Split) -> NDArray[np.bool_]:
        """Which of the images were trained or validated on."""
        return _among(split, np.union1d(self.trained, self.validated))

    def unseen(self, split: Split) -> tuple[Split, str | None]:
        """The images that a score may count, and what must be said beside that score.

        If the model has learnt from them all, they are all returned, and the note says so.
        """
        seen, notes = self.seen(split), []
        if seen.all():
            return split, (
                f"The model learnt from all {len(split):,} of these pictures, so the score says "
                "nothing of new ones."
            )
        kept = split[np.flatnonzero(~seen)] if seen.any() else split
        if seen.any():
            notes.append(
                f"Left out {seen.sum():,} of the {len(split):,} pictures: "
                "the model learnt from them."
            )
            if copies := np.count_nonzero(similar.near_copies(kept.raw, split.raw[seen]) >= 0):
                notes.append(f"Of the rest, {copies:,} are near-copies of those.")
        if not self.complete:
            notes.append(
                "It cannot be known which pictures this model learnt from. If any of those are "
                "among these, the score is too good."
            )
        return kept, " ".join(notes) or None

    def resplit(self, dataset: Dataset) -> Dataset:
        """If the model learnt from test images, the dataset split by what it has and has not seen.

        A version 1 model learnt from most of today's test split, and few would be left to score.
        """
        if not self.complete or not self.seen(dataset.test).any():
            return dataset
        pool = Split.joined(dataset.train, dataset.test)
        if dataset.validation:
            pool = Split.joined(pool, dataset.validation)
        if (seen := self.seen(pool)).all():
            return dataset
        return replace(dataset, train=pool[seen], test=pool[~seen], validation=None)

    def save(self, folder: Path) -> None:
        with replacing(folder / FILE) as temporary:
            np.savez(
                temporary,
                format_version=_VERSION,
                trained=self.trained,
                validated=self.validated,
                complete=self.complete,
            )

    @classmethod
    def load(cls, folder: Path) -> "Learnt":
        path = folder / FILE
        with parsing(path, "a list of pictures"), np.load(path, allow_pickle=False) as stored:
            if (version := int(stored["format_version"])) > _VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{_VERSION}: upgrade omniflex-edge"
                )
            trained, validated = (
                stored[key].astype(np.uint64, casting="equiv") for key in ("trained", "validated")
            )
            return cls(trained, validated, bool(stored["complete"]))


def recall(folder: Path, stored: "RunRecord | Manifest", dataset: Dataset) -> Learnt:
    """What the run or bundle in `folder` learnt from.

    Version 1 kept only a digest of its data. Its split is drawn again from `dataset`, and is
    believed only if it has that digest.
    """
    if (folder / FILE).exists():
        return Learnt.load(folder)
    info = stored.dataset
    found = info and legacy.recovered(dataset, info.digest, info.train_images + info.test_images)
    return Learnt.of(found) if found else Learnt.unknown()


def _both(split: Split | None) -> Fingerprints:
    if split is None:
        return np.empty(0, np.uint64)
    # Digits keeps 17 levels, but has 256 once it is saved as pictures.
    as_pixels = Split(split.pixels(), split.labels)
    return np.union1d(fingerprints.original(split), fingerprints.prepared(as_pixels))


def _among(split: Split, known: Fingerprints) -> NDArray[np.bool_]:
    original, prepared = fingerprints.original(split), fingerprints.prepared(split)
    return np.isin(original, known) | np.isin(prepared, known)
