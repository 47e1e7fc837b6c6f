"""How integers stand for real values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph.arrays import Floats


@dataclass(frozen=True)
class Quantization:
    """A value is `(integer - zero_point) * scale`."""

    scale: float
    zero_point: int = 0
    bits: int = 8

    @classmethod
    def covering(cls, low: float, high: float, bits: int = 8) -> "Quantization":
        """The finest that holds the range and zero. TFLite's int16 is symmetric."""
        low, high = min(low, 0.0), max(high, 0.0)
        if bits == 16:
            return cls(float(np.float32(max(-low, high, 1e-6) / 32767)), 0, 16)
        scale = float(np.float32(max(high - low, 1e-6) / 255))
        return cls(scale, round(-128 - low / scale))

    @property
    def span(self) -> tuple[float, float]:
        """The values of the lowest and the highest integer."""
        low, high = self.real(np.array([0, 2**self.bits - 1]) - 2 ** (self.bits - 1))
        return float(low), float(high)

    def round(self, values: Floats) -> NDArray[np.integer]:
        limits = np.iinfo(f"int{self.bits}")
        steps = np.round(values / np.float64(self.scale)) + self.zero_point
        return np.clip(steps, limits.min, limits.max).astype(limits.dtype)

    def real(self, integers: NDArray[np.integer]) -> Floats:
        return (integers.astype(np.float64) - self.zero_point) * self.scale


PIXELS = Quantization(1 / 255, -128)
"""Values from 0 to 1 as bytes less 128."""


@dataclass(frozen=True, eq=False)
class Quantized:
    """A weight that a file holds as `integers * scale`, with any zero point taken off."""

    integers: NDArray[np.integer]
    scale: Floats
    """It broadcasts to the integers' shape."""

    @classmethod
    def of(cls, stored: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> "Quantized":
        integers = stored.astype(np.int64) - zero_point
        narrowest = np.min_scalar_type(min(integers.min(), -integers.max() - 1, -1))
        return cls(integers.astype(narrowest), scale)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape


Weight = Floats | Quantized


def real(weight: Weight) -> Floats:
    if isinstance(weight, Quantized):
        return weight.integers * weight.scale.astype(np.float64)
    return weight


def moved(weight: Weight, move: Callable[[np.ndarray], np.ndarray]) -> Weight:
    """A weight reshaped, transposed or sliced, with its scales if it has them."""
    if not isinstance(weight, Quantized):
        return move(weight)
    scale = move(np.broadcast_to(weight.scale, weight.shape))
    return Quantized(move(weight.integers), compact(scale))


def compact(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array
