"""The weights of `kernels/triples.c`, whose product spends flash on fewer multiplications."""

import numpy as np

from omniflex_edge.backends.c.arithmetic import Affine, Integers, largest_sums
from omniflex_edge.backends.c.schedule import round_up

_FIELD_BITS = 21
_LIMIT = 2 ** (_FIELD_BITS - 1) - 2**13
"""Of a sum. The rest is room for the rounding that finds the top field."""


def fit(weights: Integers) -> bool:
    """Whether no input can make a sum overflow its field."""
    return bool(largest_sums(weights).max() <= _LIMIT)


def pay(depth: int, rows: int) -> bool:
    """Whether they save a twentieth of the cycles on an M4, by a rough count for four lanes."""
    own = round_up(rows, 3) * (3.1 * depth + 40) + 9.5 * depth
    return rows >= 3 and own < 0.95 * (round_up(rows, 4) * (4.06 * depth + 27) + 5.8 * depth)


def pack(layer: Affine, depth: int) -> Integers:
    """Its weights are padded to `depth`."""
    weights, rows = layer.weights.astype(np.int64), len(layer.bias)
    weights = np.pad(weights, ((0, depth - len(weights)), (0, 0)))
    blocks = []
    for first in np.minimum(np.arange(0, rows, 3), rows - 3):
        three = slice(first, first + 3)
        terms = weights[:, three][:, :2] + (weights[:, three][:, 1:] << _FIELD_BITS)
        scales = np.stack([layer.multiplier[three], layer.bias[three]], axis=1).ravel()
        blocks.append(np.concatenate([terms.ravel(), np.insert(scales, 2, first)]))
    return np.array(blocks, "<i4").view(np.uint8)
