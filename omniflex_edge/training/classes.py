"""Giving rare classes their due: how often each is drawn, and the score that choices go by."""

import math

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Labels
from omniflex_edge.graph import Floats
from omniflex_edge.models.recipes import Recipe


def uneven(labels: Labels) -> bool:
    """Whether one class has over half as many images again as another."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() > 1.5 * counts.min())


def shares(labels: Labels, classes: int, recipe: Recipe) -> Floats:
    """Each class's share of the images that training is shown.

    Drawing a rare class as often as a common one would only make the model learn its few images
    by heart. So drawing goes halfway, and the trainer's loss makes up the rest.
    """
    counts = np.bincount(labels, minlength=classes) if recipe.balance else np.ones(classes)
    roots = np.sqrt(np.maximum(counts, 1))
    return roots / roots.sum()


def draw(labels: Labels, recipe: Recipe, rng: np.random.Generator) -> NDArray[np.intp]:
    """The indices of an epoch's images."""
    count = recipe.epoch_images or len(labels)
    if not recipe.balance:
        passes = [rng.permutation(len(labels)) for _ in range(math.ceil(count / len(labels)))]
        return np.concatenate(passes)[:count]
    quotas = np.ceil(count * shares(labels, labels.max() + 1, recipe)).astype(int)
    drawn = [
        np.resize(rng.permutation(np.flatnonzero(labels == label)), quotas[label])
        for label in np.unique(labels)
    ]
    return np.resize(rng.permutation(np.concatenate(drawn)), count)


def image_weights(labels: Labels, balance: bool) -> Floats:
    """What each image counts for in a score. They sum to 1, with `balance` equally by class."""
    weights = 1 / np.bincount(labels)[labels] if balance else np.ones(len(labels))
    return weights / weights.sum()
