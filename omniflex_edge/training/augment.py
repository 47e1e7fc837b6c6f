"""The tuned recipe's changes to a batch of images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.weights import Floats

_STRETCH = 0.1  # of each side of a crop, apart from the other


def augment(images: Floats, recipe: Recipe, rng: np.random.Generator) -> Floats:
    if recipe.shift:
        images = _shift(images, recipe.shift, rng)
    if recipe.zoom:
        images = _crop(images, recipe.zoom, rng)
    if recipe.light:
        images = _relight(images, recipe.light, rng)
    if recipe.mirror:
        images = np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[:, :, ::-1], images)
    return images


def cutmix(images: Floats, targets: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Paste a patch of another image into each, and mix the targets by area (arXiv 1905.04899)."""
    sides = np.array(images.shape[1:3])
    size = (sides * np.sqrt(rng.random())).astype(int)
    corner = rng.integers(sides - size + 1)
    patch = (slice(None), *map(slice, corner, corner + size))
    mixed, share = images.copy(), np.float32(size.prod() / sides.prod())
    mixed[patch] = images[::-1][patch]
    return mixed, (1 - share) * targets + share * targets[::-1]


def _shift(images: Floats, reach: int, rng: np.random.Generator) -> Floats:
    """Move half of the images by whole pixels, repeating the edge."""
    count, height, width, _ = images.shape
    padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="edge")
    offsets = rng.integers(-reach, reach + 1, (2, count)) * (rng.random(count) < 0.5) + reach
    windows = sliding_window_view(padded, (height, width), axis=(1, 2))
    return windows[np.arange(count), offsets[0], offsets[1]].transpose(0, 2, 3, 1)


def _crop(images: Floats, zoom: float, rng: np.random.Generator) -> Floats:
    count = len(images)
    stretch = np.exp(rng.uniform(-_STRETCH, _STRETCH, (count, 2)))
    sides = np.minimum(rng.uniform(1 - zoom, 1, (count, 1)) * stretch, 1)
    corners = rng.random((count, 2)) * (1 - sides)
    # A sample that rounding puts past the edge would be black.
    boxes = np.minimum(np.hstack([corners, corners + sides]), 1 - 1e-5).astype(np.float32)
    return tf.image.crop_and_resize(images, boxes, np.arange(count), images.shape[1:3]).numpy()


def _relight(images: Floats, light: float, rng: np.random.Generator) -> Floats:
    contrast, brightness = rng.uniform(-light, light, (2, len(images), 1, 1, 1)).astype(np.float32)
    offset = brightness / 2 - contrast * images.mean((1, 2, 3), keepdims=True)
    return np.clip(images * (1 + contrast) + offset, 0, 1)
