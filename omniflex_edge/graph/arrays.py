"""The arrays that graphs compute on."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Shape = tuple[int, ...]
"""Of one sample. A *map* has rows, columns and channels, and a vector is the map (1, 1, n)."""


def softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(-1, keepdims=True)
    # The floor keeps the weights out of the denormal range, where matrix products crawl.
    weights = np.exp(np.maximum(shifted, -60, out=shifted), out=shifted)
    weights /= weights.sum(-1, keepdims=True)
    return weights


def split(samples: np.ndarray, shapes: Iterable[Shape]) -> list[np.ndarray]:
    """Samples whose values lie end to end, as an array for each value."""
    shapes, rows = list(shapes), samples.reshape(len(samples), -1)
    parts = np.split(rows, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int), 1)
    return [part.reshape(len(rows), *shape) for part, shape in zip(parts, shapes, strict=True)]
