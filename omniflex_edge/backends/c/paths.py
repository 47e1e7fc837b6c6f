"""The kernel paths, and how each lays numbers out in memory.

A path is a class here and a file of its name in `kernels/paths/`, whose opening comment describes
the same layouts from C's side.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.c.arithmetic import AFFINE_SHIFT, Affine, Integers, largest_sums
from omniflex_edge.backends.c.schedule import round_up


class KernelPath(ABC):
    name: ClassVar[str]
    multiple: ClassVar[int] = 4
    """To which channels and depths are padded."""
    vector_bytes: ClassVar[int]
    """Of one term in all four lanes."""
    wide_bytes: ClassVar[int]
    scalar: ClassVar[bool] = True
    """Whether it takes the kernels in `scalar.c`."""
    rows_at_once: ClassVar[int] = 64
    """Of a convolution's weights, whose sums wait in RAM to be requantized."""

    def padded(self, count: int) -> int:
        return round_up(count, self.multiple)

    def padded_depth(self, depth: int) -> int:
        """The terms that a product of this depth takes, padding included."""
        return self.padded(depth)

    @abstractmethod
    def matrix(self, weights: Integers, *, wide: bool = False) -> Integers:
        """An int8 (depth, rows) matrix as the bytes that `multiply` or `multiply_wide` reads."""

    def scales(self, multiplier: Integers, bias: Integers, short: bool) -> Integers:
        """What `requantize` reads, as (rows, 2)."""
        return pad(np.stack([multiplier, bias], axis=1), 0, 4)

    def by_pitch(self, weights: Integers, channels: int) -> Integers:
        """A (depth, rows) matrix for inputs whose channels are padded."""
        rows = weights.shape[1]
        return pad(weights.reshape(-1, channels, rows), 1, self.multiple).reshape(-1, rows)

    def _rows(self, weights: Integers) -> Integers:
        return pad(pad(weights.T, 0, 4), 1, self.multiple).astype(np.int16)


class Portable(KernelPath):
    name, vector_bytes, wide_bytes = "portable", 16, 16
    rows_at_once = 32

    def matrix(self, weights: Integers, *, wide: bool = False) -> Integers:
        return (self._rows(weights) + 128).astype(np.uint8)


class Dsp(KernelPath):
    name, vector_bytes, wide_bytes = "dsp", 8, 8

    def padded_depth(self, depth: int) -> int:
        return depth // 4 * 4 + 2 * min(depth % 4, 2)  # in pairs, in the order 0 2 1 3

    def matrix(self, weights: Integers, *, wide: bool = False) -> Integers:
        return self._tiles(self._rows(weights), len(weights))

    def can_blend(self, weights: Integers, bias: ArrayLike = 0) -> bool:
        sums = largest_sums(weights) + np.abs(np.asarray(bias, np.int64))
        return bool(weights.min() > -128 and sums.max() < 2**23)

    def blend(self, weights: Integers) -> Integers:
        """The bytes that `multiply_blended` reads."""
        rows = self._rows(weights)
        rows[1::2] -= rows[::2] < 0  # the even row borrows, as an int16's low byte
        return self._tiles(rows, len(weights))

    def fuse(self, layer: Affine, early_biases: bool = False, sliding_rows: int = 0) -> Integers:
        """The same for `multiply_fused`, or `multiply_sliding` with a window of so many rows."""
        tiles = self.blend(layer.weights)
        if sliding_rows:
            tiles = tiles.reshape(len(tiles), sliding_rows, 3, -1, 4).swapaxes(2, 3)
        multiplier, bias = self.scales(layer.multiplier, layer.bias, False).astype("<i4").T
        if not early_biases:
            return side_by_side([tiles, multiplier, bias], len(tiles))
        bias[1::2] = 256 * bias[1::2] + bias[::2]
        return side_by_side([bias, tiles, multiplier], len(tiles))

    def halves(self, weights: Integers) -> Integers:
        """An int16 (depth, rows) matrix as bytes, with each two rows' in a row."""
        rows = self._rows(weights).astype("<i2")
        tiles = rows.reshape(len(rows) // 2, 2, -1, 2, 2).transpose(0, 2, 4, 1, 3)
        return side_by_side([tiles], len(tiles))

    def _tiles(self, rows: Integers, depth: int) -> Integers:
        tiles = rows.reshape(len(rows) // 2, 2, -1, 2, 2).transpose(0, 2, 4, 3, 1)
        return tiles.reshape(len(tiles), -1)[:, : 2 * self.padded_depth(depth)].astype(np.uint8)


class Helium(KernelPath):
    name, vector_bytes, wide_bytes = "helium", 4, 8
    multiple, scalar = 16, False

    def matrix(self, weights: Integers, *, wide: bool = False) -> Integers:
        rows = self._rows(weights)
        blocks = rows.reshape(len(rows) // 2, 2, -1, 8 if wide else 16)
        return blocks.transpose(0, 2, 1, 3).astype(np.uint8)

    def scales(self, multiplier: Integers, bias: Integers, short: bool) -> Integers:
        return super().scales(multiplier, bias - short * 2 ** (AFFINE_SHIFT - 1), short)


PATHS: dict[str, KernelPath] = {path.name: path for path in (Portable(), Dsp(), Helium())}


def pad(array: Integers, axis: int, multiple: int) -> Integers:
    """`array` with zeros added to an axis, up to a multiple."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, widths)


def side_by_side(parts: list[Integers], rows: int) -> Integers:
    """Bytes, with each row holding its share of every part."""
    return np.hstack(
        [np.frombuffer(a.tobytes(), np.uint8).reshape(rows, a.nbytes // rows) for a in parts]
    )
