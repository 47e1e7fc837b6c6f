"""What a detector's two maps mean: the targets that train them, and the objects that they hold.

Each cell has a logit for each class, and a box: how far the object's centre is from the cell's, and
the logarithm of its size, both in cells. This follows CenterNet (arXiv 1904.07850), except that
two cells that touch may hold two objects.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph import Floats

Objects = NDArray[np.int64]
"""A row for each object of a picture, surest first, with the fields of C's `model_object`."""
X, Y, WIDTH, HEIGHT, LABEL, PERCENT = range(6)

_SPREAD = 1 / 8
"""Of an object's size: how far from its centre a cell is nearly right."""
_LEAST_SPREAD = 0.4
_NEAR = 0.1
_FARTHEST = 2**12


class Targets(NamedTuple):
    heat: Floats
    """For each class: 1 at an object's cell, and falling around it."""
    boxes: Floats
    weights: Floats
    """How much each cell's box counts. Those of an object sum to 1."""


def targets(boxes: Floats, grid: tuple[int, ...], classes: int) -> Targets:
    """Of one picture. Each row of `boxes` has a class, then the edges in cells."""
    heat = np.zeros((*grid, classes), np.float32)
    if not len(boxes):
        return Targets(heat, np.zeros((*grid, 4), np.float32), np.zeros(grid, np.float32))
    centres, sizes = (boxes[:, 1:3] + boxes[:, 3:]) / 2, boxes[:, 3:] - boxes[:, 1:3]
    cells = _places(grid)
    own = np.minimum(centres.astype(int), np.array(grid[::-1]) - 1)
    spread = np.maximum(_SPREAD * sizes, _LEAST_SPREAD)[:, None, None]
    offsets = centres[:, None, None] - (cells + 0.5)
    nearness = np.exp(-np.square(offsets / spread).sum(-1) / 2) + 1e-30
    nearness /= nearness.max((1, 2), keepdims=True)
    nearness = np.minimum(nearness, 0.99)
    nearness[np.arange(len(boxes)), own[:, 1], own[:, 0]] = 1
    for label in np.unique(boxes[:, 0]):
        heat[..., int(label)] = nearness[boxes[:, 0] == label].max(0)
    owner = nearness.argmax(0)
    shares = nearness * (nearness > _NEAR) * (owner == np.arange(len(boxes))[:, None, None])
    shares /= np.maximum(shares.sum((1, 2), keepdims=True), 1e-9)
    wanted = np.concatenate([centres[owner] - (cells + 0.5), np.log(sizes)[owner]], -1)
    return Targets(heat, wanted.astype(np.float32), shares.sum(0).astype(np.float32))


def _places(grid: tuple[int, ...]) -> NDArray[np.int64]:
    """Each cell's column and row."""
    return np.stack(np.meshgrid(*map(np.arange, grid[::-1])), -1)


def percent(logits: Floats) -> NDArray[np.int64]:
    """The probability in whole per cent, rounded down."""
    return (100 / (1 + np.exp(-np.clip(logits, -30, 30).astype(np.float64)))).astype(np.int64)


def shift(offsets: Floats, stride: int) -> NDArray[np.int64]:
    """In pixels, from a cell's corner to the object's centre."""
    pixels = stride * (0.5 + offsets.astype(np.float64))
    return np.round(pixels).clip(-_FARTHEST, _FARTHEST).astype(np.int64)


def side(logarithms: Floats, stride: int) -> NDArray[np.int64]:
    """In pixels."""
    pixels = stride * np.exp(np.minimum(logarithms, 30).astype(np.float64))
    return np.round(pixels).clip(1, _FARTHEST).astype(np.int64)


def decode(logits: Floats, boxes: Floats, stride: int, size: tuple[int, ...]) -> Objects:
    """Every peak of one picture, however faint. `size` is the input's height and width.

    A cell is a peak unless a touching one sees the same object more surely: one whose centre is
    within a third of the size. Ties go by reading order, there and among equal per cents.
    """
    best, (rows, columns, _) = logits.max(-1), logits.shape
    centres = _places((rows, columns)) * stride + shift(boxes[..., :2], stride)
    sides, is_peak = side(boxes[..., 2:], stride), np.ones(best.shape, bool)
    others = np.pad(best, 1, constant_values=-np.inf), np.pad(centres, ((1, 1), (1, 1), (0, 0)))
    for place, (down, across) in enumerate(np.ndindex(3, 3)):
        top, centre = (each[down : down + rows, across : across + columns] for each in others)
        is_same = (3 * np.abs(centre - centres) <= sides).all(-1)
        is_peak &= ~(is_same & (top >= best if place < 4 else top > best))
    limits = np.array(size[1::-1])
    found = np.column_stack(
        [
            centres[is_peak].clip(0, limits),
            np.minimum(sides[is_peak], limits),
            logits[is_peak].argmax(-1),
            percent(best[is_peak]),
        ]
    )
    return found[np.argsort(-found[:, PERCENT], kind="stable")]


def above(objects: Objects, threshold: float) -> Objects:
    return objects[objects[:, PERCENT] >= round(100 * threshold)]


def edges(objects: Objects, size: tuple[int, ...]) -> Floats:
    """Left, top, right and bottom, as shares of an input of this height and width."""
    centres, halves = objects[:, X : Y + 1], objects[:, WIDTH : HEIGHT + 1] / 2
    return np.hstack([centres - halves, centres + halves]) / np.tile(size[1::-1], 2)
