"""How integers stand for real values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph.ops.base import Arrays, Floats

_GRID, _STEP = "grid/", "kernel_scales/"


@dataclass(frozen=True)
class Grid:
    """How a tensor's integers stand for real values: `(integer - zero_point) * scale`."""

    bits: int
    scale: float
    zero_point: int = 0

    @classmethod
    def covering(cls, bits: int, low: float, high: float) -> "Grid":
        """The finest grid that holds the range and zero. TFLite's int16 is symmetric."""
        low, high = min(low, 0.0), max(high, 0.0)
        if bits == 16:
            return cls(16, float(np.float32(max(-low, high, 1e-6) / 32767)))
        scale = float(np.float32(max(high - low, 1e-6) / 255))
        return cls(8, scale, round(-128 - low / scale))

    def round(self, values: NDArray[np.floating]) -> NDArray[np.integer]:
        limits = np.iinfo(f"int{self.bits}")
        steps = np.round(values / self.scale) + self.zero_point
        return np.clip(steps, limits.min, limits.max).astype(limits.dtype)


PIXELS = Grid(8, 1 / 255, -128)
"""An image in [0, 1] as int8: each byte less 128."""


@dataclass(frozen=True)
class Quantization:
    """The integers of an imported int8 file, whose weights are exact multiples of these scales.

    The image is on `PIXELS`, as in every graph. The file's own input scale and zero point are part
    of the first layer's kernel, bias and `fill`.
    """

    grids: dict[str, Grid]
    """Of each value, by name."""
    kernel_scales: dict[str, Floats]
    """Of each node that has a kernel, by name: a scale for each output channel."""

    def to_arrays(self) -> dict[str, Floats]:
        """Under names that no weight can have."""
        grids = {_GRID + n: np.array([g.scale, g.zero_point]) for n, g in self.grids.items()}
        return grids | {_STEP + name: scales for name, scales in self.kernel_scales.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Quantization":
        def under(prefix: str) -> dict[str, Floats]:
            return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

        grids = {n: Grid(8, float(scale), int(zero)) for n, (scale, zero) in under(_GRID).items()}
        return cls(grids, under(_STEP))
