"""The tuned recipe's augmentation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.weights import Floats


def augment(images: Floats, recipe: Recipe, rng: np.random.Generator) -> Floats:
    """Shift half of a batch by whole pixels, repeating the edge, and mirror half if allowed."""
    count, height, width, _ = images.shape
    if reach := recipe.shift:
        padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="edge")
        offsets = rng.integers(-reach, reach + 1, (2, count)) * (rng.random(count) < 0.5) + reach
        windows = sliding_window_view(padded, (height, width), axis=(1, 2))
        images = windows[np.arange(count), offsets[0], offsets[1]].transpose(0, 2, 3, 1)
    if recipe.mirror:
        images = np.where(rng.random((count, 1, 1, 1)) < 0.5, images[:, :, ::-1], images)
    return images
