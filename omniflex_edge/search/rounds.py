"""The rounds of a search: the candidates that each takes, its length, and its images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, Split, copies, fingerprints
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec

FOLDS = 3
_ENOUGH_VALIDATION = 500  # images, below which the search cross-validates
_OVERHEAD_MACS = 1e6  # what an image costs to train on besides its own MACs
_BACKBONE_COST = 2.5  # how much longer its MACs take to train, in many thin layers
_BACKBONE_HEAD_START = 2.5  # how many times fewer passes it needs
_MOST_EPOCHS = 12  # each ends in a checkpoint


@dataclass(frozen=True)
class Round:
    number: int
    survivors: float
    """The share of all candidates that it trains, or with 0 the finalists."""
    macs: float
    """Images times MACs per image that one model may cost, all its folds together."""
    passes: int
    steps: int
    """A training from scratch goes no further than the longer of `passes` and `steps`."""
    validation_images: int
    """How many it scores. With none, it trains the winner on all the images."""
    time_share: float
    """Of the time that is left when it starts."""

    @property
    def int8(self) -> bool:
        """Whether it scores the quantized model. Quantizing would outlast a first training."""
        return self.number > 1

    def size(self, candidates: int) -> int:
        return max(math.ceil(candidates * self.survivors), 2) if self.validation_images else 1


HELD_OUT = (
    Round(1, 1, macs=5e10, passes=8, steps=200, validation_images=2000, time_share=0.3),
    Round(2, 1 / 4, macs=2e11, passes=30, steps=600, validation_images=10_000, time_share=0.25),
    Round(3, 0, macs=1.6e12, passes=120, steps=1800, validation_images=10_000, time_share=1),
)
CROSS_VALIDATED = (
    Round(1, 1, macs=1.5e11, passes=20, steps=200, validation_images=600, time_share=0.3),
    Round(2, 1 / 2, macs=4.5e11, passes=50, steps=500, validation_images=800, time_share=0.4),
    Round(3, 0, macs=2.3e12, passes=110, steps=1200, validation_images=0, time_share=1),
)


TAUGHT = Round(3, 0, macs=5e12, passes=200, steps=3000, validation_images=10_000, time_share=1)
"""The length of a last round that learns from a teacher."""
DETECTING = (
    Round(1, 1, macs=2.5e11, passes=50, steps=1250, validation_images=300, time_share=0.35),
    Round(2, 1 / 4, macs=5e11, passes=100, steps=2500, validation_images=500, time_share=0.25),
    Round(3, 0, macs=1.6e12, passes=375, steps=9000, validation_images=500, time_share=1),
)


def cross_validates(data: Dataset) -> bool:
    return data.kind != "boxes" and len(data.validation or ()) < _ENOUGH_VALIDATION


def rounds_for(data: Dataset) -> tuple[Round, ...]:
    if data.kind == "boxes":
        return DETECTING
    return CROSS_VALIDATED if cross_validates(data) else HELD_OUT


def lengthened(
    recipe: Recipe, round: Round, peers: Sequence[ModelSpec], count: int, folds: int, effort: float
) -> Recipe:
    """`recipe` at this round's length, for each of `folds` trainings on `count` images.

    The `peers` all have a backbone or all lack one, and see the same images.
    """
    cost = max(spec.folded_macs.total for spec in peers) + _OVERHEAD_MACS
    enough: float = max(round.passes * count, round.steps * recipe.batch_size)
    if peers[0].backbone:
        cost, enough = cost * _BACKBONE_COST, enough / _BACKBONE_HEAD_START
    images = effort * min(round.macs / folds / cost, enough)
    batches = math.ceil(images / recipe.batch_size)
    epochs = max(min(int(images / count), batches // 250, _MOST_EPOCHS), 1)
    epoch_images = batches // epochs * recipe.batch_size
    return recipe.model_copy(update={"epochs": epochs, "epoch_images": epoch_images})


def planned_steps(recipe: Recipe) -> int:
    assert recipe.epoch_images
    return recipe.epochs * recipe.epoch_images // recipe.batch_size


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
