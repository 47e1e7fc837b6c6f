"""Which images a round trains on, and which it scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, Split, copies, fingerprints
from omniflex_edge.search.rounds import Round, cross_validates

FOLDS = 3


class Fold(NamedTuple):
    """Indices into the `pool`."""

    train: NDArray[np.intp]
    scored: NDArray[np.intp]


def pool(data: Dataset) -> Split:
    """All the images but the test's."""
    assert data.validation is not None
    return Split.joined(data.train, data.validation)


def folds_for(data: Dataset, round: Round) -> list[Fold]:
    """As many as it takes to score the round's number of images."""
    count, wanted = len(data.train) + len(data.validation or ()), round.validation_images
    if not wanted:
        return [Fold(np.arange(count), np.arange(0))]
    if cross_validates(data):
        numbers = fold_numbers(pool(data))
        held = [numbers == number for number in np.unique(numbers)]
    else:
        held = [np.arange(count) >= len(data.train)]
    found = []
    for mask in held:
        if wanted > 0:
            scored = np.random.default_rng(0).permutation(np.flatnonzero(mask))
            found.append(Fold(np.flatnonzero(~mask), scored[: round.validation_images]))
            wanted -= len(scored)
    return found


def fold_numbers(split: Split) -> NDArray[np.intp]:
    """Each class is cut into runs of consecutive files, and near-copies follow their first.

    The pictures of one person or place then mostly stay on one side too.
    """
    order = np.argsort(split.files, kind="stable") if split.files else np.arange(len(split))
    groups, numbers = copies.ids(split), np.empty(len(split), np.intp)
    for label in np.unique(split.labels):
        members = order[split.labels[order] == label]
        _, first, group = np.unique(groups[members], return_index=True, return_inverse=True)
        # A class of one burst must be cut, or it would be scored only where it is not learnt.
        ranks = first.argsort().argsort()[group] if len(first) > 1 else np.arange(len(members))
        # Each class begins in another fold, so that the folds fill even if the classes are tiny.
        numbers[members] = (ranks * FOLDS // (ranks.max() + 1) + label) % FOLDS
    _, first, kind = np.unique(fingerprints.prepared(split), return_index=True, return_inverse=True)
    return numbers[first[kind]]
