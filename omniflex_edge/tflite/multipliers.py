"""The scales with which a lifted layer rounds as LiteRT's default kernels, those of XNNPACK, do.

In a deep int8 network, one value that rounds the other way changes thousands after it.
"""

import math

import numpy as np

from omniflex_edge.graph import Floats, Grid, ops

_ADD_BITS = 20
_HALF = 0.5 + 1e-9  # Halves round up, also where float64 leaves one a little short.
_INTEGERS = np.arange(-128, 128)[:, None]
_KERNEL_STEPS = np.arange(127, 63, -1)[:, None]


def of_kernel(scales: Floats, before: Grid, after: Grid) -> Floats:
    """A kernel's scales, moved by the error of working out its multipliers in float32."""
    multipliers = np.float32(before.scale) * scales.astype(np.float32) / np.float32(after.scale)
    moved = multipliers.astype(np.float64) * after.scale / before.scale
    return np.where(moved > 0, moved, scales)


def of_sum(first: Grid, second: Grid, after: Grid) -> tuple[float, float]:
    """What the two terms of a sum are in effect multiplied by, which is nearly 1."""
    scales = np.array([first.scale, second.scale])
    multipliers = (scales.astype(np.float32) / np.float32(after.scale)).astype(np.float64)
    step = 2.0 ** (math.frexp(multipliers.max())[1] - 1 - _ADD_BITS)
    gains = np.round(multipliers / step) * step * after.scale / scales
    return float(gains[0]), float(gains[1])


def keeps_integers(
    gain: Floats, offset: Floats, activation: ops.Activation, before: Grid, after: Grid
) -> bool:
    """Whether `x * gain + offset` has on one grid the integers that `x` has on the other."""
    real = (_INTEGERS - before.zero_point) * before.scale * gain + offset
    steps = np.floor(ops.Activate(activation=activation).activate(real) / after.scale + _HALF)
    return bool((np.clip(steps + after.zero_point, -128, 127) == _INTEGERS).all())


def as_kernel(gain: Floats, offset: Floats, before: Grid, after: Grid) -> tuple[Floats, Floats]:
    """The kernel's scales and the bias of a 1x1 depthwise layer for `x * gain + offset`.

    A bias is a whole number of steps, so the offset must move. For each channel this takes the
    steps that bring it nearest the middle of the span in which all 256 inputs round as before.
    """
    real = (_INTEGERS - before.zero_point) * before.scale * gain + offset
    fractions = (real / after.scale + _HALF) % 1
    middle = offset + (1 - fractions.max(0) - fractions.min(0)) / 2 * after.scale
    steps = np.where(gain, np.abs(gain) * before.scale, after.scale) / _KERNEL_STEPS
    biases = np.round(middle / steps) * steps
    best = np.abs(biases - middle).argmin(0), np.arange(len(gain))
    return steps[best] / before.scale, biases[best]
