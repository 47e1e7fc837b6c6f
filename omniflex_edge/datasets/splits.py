"""Stratified, repeatable splits that never put the same image on both sides."""

import dataclasses
import hashlib

import numpy as np

from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.support.errors import InputError

VALIDATION_SHARE = 0.1


def with_validation(dataset: Dataset) -> Dataset:
    """The dataset with a validation split, taken from its training images if it has none."""
    if dataset.validation is not None:
        return dataset
    train, validation = hold_out(dataset.train, VALIDATION_SHARE)
    if not validation:
        raise InputError(
            f"{dataset.name} is too small for a validation split: "
            "no class has two different training images"
        )
    return dataclasses.replace(dataset, train=train, validation=validation)


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Set aside `share` of each class's different images: at least one, and never the last.

    Returns what is kept and what is held out. Copies follow the first of their kind, even
    when they are labelled differently.
    """
    seen: dict[bytes, int] = {}
    first = np.array([seen.setdefault(key, i) for i, key in enumerate(_fingerprints(split))])
    originals = np.unique(first)
    labels = split.labels[originals]
    chosen = np.zeros(len(split), bool)
    for label in np.unique(labels):
        members = originals[labels == label]
        count = min(max(1, round(share * len(members))), len(members) - 1)
        # NumPy promises that RandomState, unlike Generator, gives the same order in every release.
        chosen[np.random.RandomState(label).permutation(members)[:count]] = True
    held = chosen[first]
    return split[np.flatnonzero(~held)], split[np.flatnonzero(held)]


def without(split: Split, other: Split) -> Split:
    """`split` less every image that is also in `other`."""
    taken = set(_fingerprints(other))
    kept = np.flatnonzero([key not in taken for key in _fingerprints(split)])
    return split if len(kept) == len(split) else split[kept]


def _fingerprints(split: Split) -> list[bytes]:
    return [hashlib.sha256(image.tobytes()).digest() for image in split.raw]
