"""A value on the calibration images, and a float layer as it behaves on such integers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omniflex_edge.ccode.arithmetic import AFFINE_SHIFT, Affine, Integers, int32
from omniflex_edge.graph import Floats
from omniflex_edge.graph.rounding import Moments, round_layer

TINY = 1e-12
ROOM = 0.8 * 2**31
"""What float weights may make a sum reach. Rounding them adds a little."""

_UNREAD = 0.01  # of a weight's step
_ROWS_PER_INPUT = 2  # with fewer, compensating for rounding would only fit the sample


class Coding(NamedTuple):
    """Each channel's real value is `(integer - zero) * scale`."""

    scale: Floats
    zero: Floats


@dataclass(frozen=True)
class Observed:
    """`inputs @ kernel + bias` on integer inputs, with the extremes that it reached."""

    kernel: Floats
    bias: Floats
    moments: list[Moments]
    """One for all outputs, or in a depthwise layer, one for each."""
    rows: int
    low: Floats
    high: Floats

    @classmethod
    def of(
        cls,
        kernel: Floats,
        bias: Floats,
        inputs: Iterable[Integers],
        offset: Floats | float = 0,
        keep_one_in: int = 1,
    ) -> "Observed":
        """Batches of `inputs` end in the kernel's rows; if depthwise, then in its columns too.

        Every input counts for the extremes, and one in `keep_one_in` for the moments.
        """
        low, high, kept = np.zeros_like(bias), np.zeros_like(bias), []
        rng, weights = np.random.default_rng(0), kernel.astype(np.float32)
        for batch in inputs:
            if batch.ndim == 3:
                sums = np.einsum("ntc,tc->nc", batch.astype(np.float32), weights)
            else:
                sums = batch.astype(np.float32) @ weights
            if isinstance(offset, np.ndarray):
                sums = (sums.reshape(-1, *offset.shape) + offset).reshape(sums.shape)
            low, high = np.minimum(low, sums.min(0) + bias), np.maximum(high, sums.max(0) + bias)
            kept.append(batch[rng.permutation(len(batch))[::keep_one_in]])
        sample = np.concatenate(kept)
        moments = []
        for rows in sample.transpose(2, 0, 1) if sample.ndim == 3 else [sample]:
            moments.append(Moments(len(kernel)))
            moments[-1].add(rows)
        return cls(kernel, bias, moments, len(sample), low, high)

    def reach(self, largest_input: int = 128) -> Floats:
        """The most that any input could make of each output."""
        return np.abs(self.kernel).sum(0) * largest_input + np.abs(self.bias)

    def round(self, unit: Floats | float, offset: Floats | float = 0, shift: int = 0) -> Affine:
        """Integers such that `(x @ weights >> shift) * multiplier + bias` counts in `unit`."""
        step = unit / 2**shift
        multiplier = np.maximum(np.ceil(np.abs(self.kernel).max(0) / 127 / step), 1)
        columns = (self.kernel, self.bias, multiplier * step)
        groups = zip(*(np.split(a, len(self.moments), axis=-1) for a in columns), strict=True)
        rounded = []
        for (kernel, bias, scale), moments in zip(groups, self.moments, strict=True):
            covariance = moments.covariance if self.rows >= _ROWS_PER_INPUT * len(kernel) else None
            if covariance is not None:
                # An input that is not read takes on no other's error, and so can be dropped.
                read = (np.abs(kernel) > _UNREAD * scale).any(1)
                covariance = covariance * np.outer(read, read)
            rounded.append(round_layer(kernel, bias, scale, moments.mean, covariance))
        weights, bias = (np.concatenate(part, axis=-1) for part in zip(*rounded, strict=True))
        return Affine(weights, int32(multiplier), int32(bias / unit + offset))

    def to_int8(self, coding: Coding, half: float = 0.5) -> Affine:
        """`half` is what rounds the result, in steps of int8."""
        return self.round(coding.scale / 2**AFFINE_SHIFT, (coding.zero + half) * 2**AFFINE_SHIFT)
