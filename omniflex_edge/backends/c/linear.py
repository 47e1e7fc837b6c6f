"""A float layer as it behaves on integer inputs, and its rounding."""

from dataclasses import dataclass

import numpy as np

from omniflex_edge.backends.c.arithmetic import AFFINE_SHIFT, Affine, int32
from omniflex_edge.graph import Floats
from omniflex_edge.quantize.rounding import Moments, round_layer


@dataclass(frozen=True)
class Linear:
    """`inputs @ kernel + bias`, on integer inputs of these moments."""

    kernel: Floats
    bias: Floats
    inputs: Moments

    def reach(self, largest_input: int = 128) -> Floats:
        """The most that any input could make of each output."""
        return np.abs(self.kernel).sum(0) * largest_input + np.abs(self.bias)

    def round(self, unit: Floats | float, offset: Floats | float = 0, shift: int = 0) -> Affine:
        """Integers such that `(x @ weights >> shift) * multiplier + bias` counts in `unit`."""
        step = unit / 2**shift
        multiplier = np.maximum(np.ceil(np.abs(self.kernel).max(0) / 127 / step), 1)
        weights, bias = round_layer(self.kernel, self.bias, multiplier * step, self.inputs)
        return Affine(weights, int32(multiplier), int32(bias / unit + offset))

    def to_int8(self, scale: Floats, zero: Floats | float, half: float = 0.5) -> Affine:
        """`half` is what rounds the result, in steps of int8."""
        return self.round(scale / 2**AFFINE_SHIFT, (zero + half) * 2**AFFINE_SHIFT)
