"""The tuned recipe's changes to a batch of images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.weights import Floats

_STRETCH = 0.1  # of each side of a crop, apart from the other
_LEAST_SHOWN = 0.4  # of a box's area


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


def augment_with_boxes(
    images: Floats, boxes: list[Floats], recipe: Recipe, rng: np.random.Generator
) -> tuple[Floats, list[Floats]]:
    """Zoom in or out, shift and mirror, and move the boxes along. What is outside is gray."""
    count, size = len(images), np.array(images.shape[2:0:-1])
    zoom = np.log1p(recipe.zoom)
    stretch = rng.uniform(-_STRETCH, _STRETCH, (count, 2)) * (zoom > 0)
    sides = np.exp(rng.uniform(-zoom, zoom, (count, 1)) + stretch)
    corners = rng.random((count, 2)) * (1 - sides)
    corners += rng.uniform(-recipe.shift, recipe.shift, (count, 2)) / size
    if recipe.mirror:
        is_mirrored = rng.random(count) < 0.5
        corners[is_mirrored, 0] += sides[is_mirrored, 0]
        sides[is_mirrored, 0] *= -1
    # TensorFlow's box runs from the centre of its first pixel to that of its last, with y first.
    centres = (corners + sides * share for share in (0.5 / size, 1 - 0.5 / size))
    windows = np.hstack([((each * size - 0.5) / (size - 1))[:, ::-1] for each in centres])
    if recipe.light:
        images = _relight(images, recipe.light, rng)
    moved = tf.image.crop_and_resize(
        images,
        windows.astype(np.float32),
        np.arange(count),
        images.shape[1:3],
        extrapolation_value=0.5,
    )
    return moved.numpy(), list(map(_seen_through, boxes, corners, sides))


def _seen_through(boxes: Floats, corner: Floats, sides: Floats) -> Floats:
    """The boxes in a window. An object that is mostly outside it is no longer one."""
    whole = np.sort((boxes[:, 1:].reshape(-1, 2, 2) - corner) / sides, 1)
    inside = whole.clip(0, 1)
    shown = np.diff(inside, axis=1).prod((1, 2)) >= _LEAST_SHOWN * np.diff(whole, axis=1).prod(
        (1, 2)
    )
    return np.column_stack([boxes[:, 0], inside.reshape(-1, 4)])[shown].astype(np.float32)


def cutmix(images: Floats, targets: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Paste a patch of another image into each, and mix the targets by area (arXiv 1905.04899)."""
    sides = np.array(images.shape[1:3])
    size = (sides * np.sqrt(rng.random())).astype(int)
    corner = rng.integers(sides - size + 1)
    patch = (slice(None), *map(slice, corner, corner + size))
    mixed, share = images.copy(), np.float32(size.prod() / sides.prod())
    mixed[patch] = images[::-1][patch]
    return mixed, (1 - share) * targets + share * targets[::-1]


def mixup(images: Floats, targets: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Blend each image with another, and their targets likewise (arXiv 1710.09412)."""
    share = np.float32(rng.random())
    return images + share * (images[::-1] - images), targets + share * (targets[::-1] - targets)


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
