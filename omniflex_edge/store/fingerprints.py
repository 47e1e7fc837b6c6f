"""`learnt.npz`: which pictures a model has learnt from, so that no score counts them unawares."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, Split, fingerprints, hashes
from omniflex_edge.datasets.base import ImageIds, Labels
from omniflex_edge.store import migrations
from omniflex_edge.support.arrays import reading_arrays, save_arrays
from omniflex_edge.support.documents import check_version

if TYPE_CHECKING:
    from omniflex_edge.store.manifest import Manifest
    from omniflex_edge.store.runs import RunRecord

FILE = "learnt.npz"
_VERSION = 2
_HASHED = np.dtype(
    [("original", "<u8"), ("label", "<u2"), ("radius", "u1"), ("hash", "u1", hashes.BITS // 8)]
)
"""A picture of that class whose hash differs in at most `radius` bits is a near-copy."""
_MOST_RADIUS = 56
_SHARE_OF_GAP = 0.6
"""A radius reaches this far towards the nearest different picture, so look-alikes stay outside."""


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Fingerprints of pictures, each both as it was stored and as the model got it."""

    trained: ImageIds
    validated: ImageIds
    """Of those that chose an epoch, a model or a threshold."""
    complete: bool = True
    """False if the model may have learnt from other pictures too."""
    hashed: NDArray[np.void] = field(default_factory=lambda: np.empty(0, _HASHED))
    """Finds the near-copies of pictures that are not at hand."""
    groups: ImageIds = field(default_factory=lambda: _both(None))
    """The `Split.groups` that hold a learnt picture, in the dataset at hand. Not stored."""
    at_hand: bool = False
    """Whether that dataset has every hashed picture, so that its groups tell all. Not stored."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Fingerprints":
        hashed = _hashed([split for split in (dataset.train, dataset.validation) if split])
        return cls(_both(dataset.train), _both(dataset.validation), hashed=hashed).beside(dataset)

    @classmethod
    def of_others(
        cls, originals: ImageIds, prepared: ImageIds, codes: hashes.Hashes, labels: Labels
    ) -> "Fingerprints":
        """Of pictures that were trained on, and are in no dataset."""
        return cls(
            np.union1d(originals, prepared),
            _both(None),
            hashed=_rows(originals, labels, codes, originals),
        )

    @classmethod
    def unknown(cls) -> "Fingerprints":
        return cls(_both(None), _both(None), complete=False)

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        new = ~np.isin(other.hashed["original"], self.hashed["original"])
        return Fingerprints(
            np.union1d(self.trained, other.trained),
            np.union1d(self.validated, other.validated),
            self.complete and other.complete,
            np.concatenate([self.hashed, other.hashed[new]]),
        )

    def beside(self, dataset: Dataset) -> "Fingerprints":
        """Ready to tell which of this dataset's pictures are near-copies."""
        groups, originals = [_both(None)], [_both(None)]
        for split in (dataset.train, dataset.validation, dataset.test):
            if split and split.groups is not None:
                groups.append(split.groups[self.seen(split)])
                originals.append(fingerprints.original(split))
        at_hand = np.isin(self.hashed["original"], np.concatenate(originals)).all()
        return replace(self, groups=np.concatenate(groups), at_hand=bool(at_hand))

    def trained_on(self, split: Split) -> NDArray[np.bool_]:
        return _among(split, self.trained)

    def seen(self, split: Split) -> NDArray[np.bool_]:
        """Which of the images were trained or validated on."""
        return _among(split, np.union1d(self.trained, self.validated))

    def near(self, split: Split) -> NDArray[np.bool_]:
        """Which of the images are near-copies of those, and not among them."""
        if split.groups is None:
            return np.zeros(len(split), bool)
        near = np.isin(split.groups, self.groups)
        if not self.at_hand:
            codes, contents = hashes.of(split.raw), split.contents
            for label in np.intersect1d(contents, self.hashed["label"]):
                own, learnt = contents == label, self.hashed[self.hashed["label"] == label]
                found, bits = hashes.nearest(codes[own], learnt["hash"])
                near[own] |= bits <= learnt["radius"][found]
        return np.isin(split.groups, split.groups[near]) & ~self.seen(split)

    def unseen(self, split: Split) -> tuple[Split, str | None]:
        """The images that a score may count, and what must be said beside that score.

        If none would be left, the near-copies or else all are returned, and the note says so.
        """
        seen, notes = self.seen(split), []
        if seen.all():
            return split, (
                f"The model learnt from all {len(split):,} of these pictures, so the score says "
                "nothing of new ones."
            )
        if seen.any():
            notes.append(
                f"Left out {seen.sum():,} of the {len(split):,} pictures: "
                "the model learnt from them."
            )
        near = self.near(split)
        if (seen | near).all():
            notes.append(
                f"All {near.sum():,} pictures scored are near-copies of learnt ones, so the score "
                "says nothing of new ones."
            )
        elif near.any():
            notes.append(
                f"Left out {near.sum():,} of the {len(split):,} pictures: "
                "they are near-copies of learnt ones."
            )
            seen |= near
        kept = split[np.flatnonzero(~seen)] if seen.any() else split
        if not self.complete:
            notes.append(
                "It cannot be known which pictures this model learnt from. If any of those are "
                "among these, the score is too good."
            )
        return kept, " ".join(notes) or None

    def resplit(self, dataset: Dataset) -> Dataset:
        """If the model learnt from test images, the dataset split by what it has and has not seen.

        A model that was trained on another split may have learnt most of this one's test images.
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
        arrays = {key: getattr(self, key) for key in ("trained", "validated", "complete", "hashed")}
        save_arrays(folder / FILE, {"format_version": _VERSION, **arrays})

    @classmethod
    def load(cls, folder: Path) -> "Fingerprints":
        with reading_arrays(folder / FILE, "a list of pictures") as stored:
            check_version(folder / FILE, version := int(stored["format_version"]), _VERSION)
            stored = migrations.fingerprints(stored, version, _HASHED)
            trained, validated = (
                stored[key].astype(np.uint64, casting="equiv") for key in ("trained", "validated")
            )
            hashed = stored["hashed"].astype(_HASHED, casting="equiv")
            return cls(trained, validated, bool(stored["complete"]), hashed)


def recall(folder: Path, stored: "RunRecord | Manifest", dataset: Dataset) -> Fingerprints:
    """What the run or bundle in `folder` learnt from, as far as that can be known."""
    if (folder / FILE).exists():
        return Fingerprints.load(folder).beside(dataset)
    info = stored.dataset
    found = info and migrations.recovered(
        dataset, info.digest, info.train_images + info.test_images
    )
    return Fingerprints.of(found).beside(dataset) if found else Fingerprints.unknown()


def _hashed(splits: list[Split]) -> NDArray[np.void]:
    """Nothing of the paper's datasets, whose scores stay as published."""
    groups = [split.groups for split in splits if split.groups is not None]
    if not groups:
        return np.empty(0, _HASHED)
    rows = _rows(
        np.concatenate([fingerprints.original(split) for split in splits]),
        np.concatenate([split.labels for split in splits]),
        np.concatenate([hashes.of(split.raw) for split in splits]),
        np.concatenate(groups),
    )
    rows["label"] = np.concatenate([split.contents for split in splits])
    return rows


def _rows(
    originals: ImageIds, labels: Labels, codes: hashes.Hashes, ids: ImageIds
) -> NDArray[np.void]:
    """`ids` are the pictures' groups."""
    rows = np.empty(len(ids), _HASHED)
    rows["original"], rows["label"], rows["hash"] = originals, labels, codes
    for label in np.unique(rows["label"]):
        own = rows["label"] == label
        _, gaps = hashes.nearest(rows["hash"][own], rows["hash"][own], (ids[own], ids[own]))
        rows["radius"][own] = np.minimum(_SHARE_OF_GAP * gaps, _MOST_RADIUS)
    return rows


def _both(split: Split | None) -> ImageIds:
    if split is None:
        return np.empty(0, np.uint64)
    # Digits keeps 17 levels, but has 256 once it is saved as pictures.
    as_pixels = Split(split.pixels(), split.labels)
    return np.union1d(fingerprints.original(split), fingerprints.prepared(as_pixels))


def _among(split: Split, known: ImageIds) -> NDArray[np.bool_]:
    original, prepared = fingerprints.original(split), fingerprints.prepared(split)
    return np.isin(original, known) | np.isin(prepared, known)
