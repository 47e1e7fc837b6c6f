"""The integer arithmetic that the operators share, and the bounds that keep it in 32 bits."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omniflex_edge.support.errors import InputError

Integers = NDArray[np.integer]
Numbers = dict[str, Integers]
"""One node's arrays."""

SUM_LIMIT = 2**31 - 2**16
"""The largest magnitude of a sum. What is left of 32 bits is room for rounding."""
ZERO = -128
"""The int8 activation of 0.0 after a ReLU."""
AFFINE_SHIFT = 16
POSITION_SHIFT = 12
TINY = 1e-12
ROOM = 0.8 * 2**31
"""What float weights may make a sum reach. Rounding them adds a little."""


class Affine(NamedTuple):
    """`(inputs @ weights) * multiplier + bias`, before the shift that each use applies."""

    weights: Integers  # int8 (inputs, outputs)
    multiplier: Integers  # int32 (outputs,)
    bias: Integers  # int32 (outputs,)

    @classmethod
    def of(cls, numbers: Mapping[str, Integers], prefix: str = "") -> "Affine":
        return cls(*(numbers[prefix + part] for part in cls._fields))

    def named(self, prefix: str = "") -> Numbers:
        return {prefix + part: array for part, array in self._asdict().items()}

    def reach(self, largest_input: int = 128, shift: int = 0) -> Integers:
        """A bound on each output's magnitude, and on every partial result, for any input."""
        sums = largest_sums(self.weights, largest_input)
        scaled = ((sums >> shift) + 1.0) * magnitude(self.multiplier) + magnitude(self.bias)
        return np.maximum(sums, scaled)


def largest_sums(weights: Integers, largest_input: int = 128) -> Integers:
    return np.abs(weights.astype(np.int16)).sum(0, dtype=np.int64) * largest_input


def product(left: Integers, right: Integers) -> Integers:
    """An exact matrix product, by way of floats because NumPy's integer one is slow."""
    small = left.dtype == right.dtype == np.int8 and len(right) <= 1024  # sums within 24 bits
    exact = np.float32 if small else np.float64
    sums = left.reshape(-1, len(right)).astype(exact) @ right.astype(exact)
    return sums.astype(np.int32).reshape(*left.shape[:-1], -1)


def multiply_high(values: Integers, multiplier: Integers) -> Integers:
    return values.astype(np.int64) * multiplier + 2**31 >> 32


def excess_bits(values: Integers, bits: int) -> Integers:
    """How far to shift each value right so that it fits `bits` bits."""
    return np.maximum(np.frexp(values)[1].astype(np.int64) - bits, 0)


def saturate(values: Integers) -> Integers:
    return np.clip(values, -128, 127).astype(np.int8)


def batches(count: int, elements: int) -> Iterator[slice]:
    """Of `count` items that have so many elements each: few enough to stay in the cache."""
    step = max(2**17 // elements, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def within(what: str, values: ArrayLike, low: float, high: float) -> None:
    least, most = np.min(values), np.max(values)
    if not (low <= least and most <= high):
        raise InputError(
            f"{what} would range from {least:.4g} to {most:.4g}; "
            f"the C library's 32-bit arithmetic needs {low:.4g} to {high:.4g}"
        )


def magnitude(array: Integers) -> Integers:
    return np.abs(array.astype(np.int64))


def int32(values: ArrayLike) -> Integers:
    """Round, saturating so that `check_bounds` sees and refuses what does not fit."""
    return np.asarray(np.clip(np.round(np.asarray(values)), -(2**31), 2**31 - 1)).astype(np.int32)


def int8(values: ArrayLike) -> Integers:
    return np.clip(np.round(np.asarray(values)), -128, 127).astype(np.int8)
