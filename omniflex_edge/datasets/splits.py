"""Splits in which a picture's side depends only on that picture and its near-copies.

Their group's fingerprint is read as a number from 0 to 1. The lowest fifth of that range is for
testing, and the highest 8% for validation, which is a tenth of the rest.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import copies, fingerprints
from omniflex_edge.datasets.base import Dataset, ImageIds, Labels, Split
from omniflex_edge.datasets.parts import Part
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.08
_PAPER_VALIDATION_SHARE = 0.1


def with_validation(dataset: Dataset) -> Dataset:
    """The dataset with a validation split, taken from its training images if it has none."""
    if dataset.validation is not None:
        return dataset
    if dataset.kind == "paper":
        train, validation = hold_out(dataset.train, _PAPER_VALIDATION_SHARE)
    else:
        # Training cannot choose well for a class that validation lacks.
        labels = dataset.train.labels
        held = _held(labels, 1 - _places(copies.ids(dataset.train)), VALIDATION_SHARE, True)
        if not held.any() and dataset.train.groups is not None:
            log.warning("Warning: each class has one shot to train on, so its copies validate.")
            places = _places(fingerprints.original(dataset.train))
            held = _held(labels, 1 - places, VALIDATION_SHARE, True)
        validation = dataset.train[np.flatnonzero(held)]
        train = without(dataset.train[np.flatnonzero(~held)], validation)
    if not validation:
        raise InputError(
            f"{dataset.name} is too small for a validation split: "
            "no class has two different training images"
        )
    return dataclasses.replace(dataset, train=train, validation=validation)


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Set aside `share` of each class's different images: at least one, and never the last.

    This suits data that never grows. Returns what is kept and what is held out.
    Copies follow the first of their kind, even when they are labelled differently.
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


def separated(given: dict[Part, Split], class_names: Sequence[str]) -> dict[Part, Split]:
    """Leave no picture in two parts, and take a test split from train if none is given."""
    parts = dict(given)
    if "test" not in parts:
        parts["train"], parts["test"] = _with_test(parts["train"], parts.get("val"), class_names)
    pairs: list[tuple[Part, Part]] = [("val", "test"), ("train", "test"), ("train", "val")]
    for part, other in pairs:
        if part in parts and other in parts:
            kept = without(parts[part], parts[other])
            if dropped := len(parts[part]) - len(kept):
                log.warning(f"Left out {dropped:,} of the pictures in {part}: {other} has them too")
            parts[part] = kept
            if not kept and part == "val":
                del parts[part]
    return parts


def without(split: Split, other: Split) -> Split:
    """`split` less every image that is also in `other`."""
    shared = np.isin(fingerprints.prepared(split), fingerprints.prepared(other))
    return split[np.flatnonzero(~shared)] if shared.any() else split


def too_few(class_name: str) -> InputError:
    return InputError(
        f"the class {class_name!r} has too few different pictures "
        "to train on some and test on others"
    )


def _with_test(
    split: Split, validation: Split | None, class_names: Sequence[str]
) -> tuple[Split, Split]:
    originals, places = fingerprints.original(split), _places(copies.ids(split))
    for label in np.unique(split.labels):
        if len(np.unique(originals[split.labels == label])) < 2:
            raise too_few(class_names[label])
    held = _held(split.labels, places, TEST_SHARE, every_class=False)
    if not held.any():
        held = _held(split.labels, places, TEST_SHARE, every_class=True)
    if not held.any():
        raise too_few(class_names[split.labels[0]])
    test = split[np.flatnonzero(held)]
    return split[np.flatnonzero(~held)], test if validation is None else without(test, validation)


def _places(keys: ImageIds) -> NDArray[np.float64]:
    return keys / 2.0**64


def _held(
    labels: Labels, places: NDArray[np.float64], share: float, every_class: bool
) -> NDArray[np.bool_]:
    """The images placed below `share`, but never the last place of a class, or most of a class.

    With `every_class`, a class that has none there gives the place that comes nearest.
    """
    lowest, kept = [], []
    for label in np.unique(labels):
        own, counts = np.unique(places[labels == label], return_counts=True)
        staying = counts.argmax() if 2 * counts.max() > counts.sum() else -1
        kept.append(own[staying])
        lowest += np.delete(own, staying)[:1].tolist()
    held = (places < share) | (every_class & np.isin(places, lowest))
    return held & ~np.isin(places, kept)
