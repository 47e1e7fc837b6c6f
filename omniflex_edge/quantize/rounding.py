"""Rounding a layer's weights to int8 so that its outputs, not its weights, change least."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omniflex_edge.graph import Floats

_DAMPING = 1e-3
_UNREAD = 0.01  # of a weight's step


class Moments(NamedTuple):
    """Of what a kernel multiplies. A depthwise kernel has a group of inputs for each channel."""

    mean: Floats  # (groups, inputs)
    covariance: Floats | None  # (groups, inputs, inputs), if it is known well enough

    def scaled(self, gain: ArrayLike, offset: ArrayLike = 0) -> "Moments":
        """Of `inputs * gain + offset`."""
        gain = np.broadcast_to(gain, self.mean.shape)
        if self.covariance is None:
            return Moments(self.mean * gain + offset, None)
        return Moments(self.mean * gain + offset, self.covariance * gain[:, None] * gain[..., None])

    def repeated(self, groups: int) -> "Moments":
        """With each group as many times over as makes that many."""
        times, covariance = groups // len(self.mean), self.covariance
        return Moments(
            self.mean.repeat(times, 0), None if covariance is None else covariance.repeat(times, 0)
        )

    def ungrouped(self) -> "Moments":
        """For a depthwise kernel that is spread out as a plain one."""
        return self if len(self.mean) == 1 else Moments(self.mean.T.reshape(1, -1), None)


def round_layer(
    kernel: Floats, bias: Floats, scale: Floats | float, inputs: Moments
) -> tuple[NDArray[np.int8], Floats]:
    """Round an (inputs, outputs) kernel to multiples of `scale`, one value or one per output.

    Inputs here are strongly correlated, so each row's rounding error can be largely cancelled by
    the rows not yet rounded (the method of GPTQ, arXiv 2210.17323). The returned float bias
    cancels the error that remains at the mean input.
    """
    groups, depth = inputs.mean.shape
    exact = (kernel.astype(np.float64) / scale).reshape(depth, groups, -1).swapaxes(0, 1)
    steps = exact.copy()
    if inputs.covariance is not None:
        # An input that is not read takes on no other's error, and so can be dropped.
        read = np.abs(exact).max(2) > _UNREAD
        covariance = inputs.covariance * read[:, None] * read[..., None]
        damping = _DAMPING * np.trace(covariance, axis1=1, axis2=2) / depth
        damped = covariance + np.eye(depth) * np.where(damping > 0, damping, 1)[:, None, None]
        spread = np.linalg.cholesky(np.linalg.inv(damped))
        for row in range(depth - 1):
            error = steps[:, row] - np.clip(np.round(steps[:, row]), -127, 127)
            share = spread[:, row + 1 :, row] / spread[:, row, row, None]
            steps[:, row + 1 :] -= share[..., None] * error[:, None]
    rounded = np.clip(np.round(steps), -127, 127)
    remainder = np.einsum("gi,gio->go", inputs.mean, exact - rounded).ravel() * scale
    return rounded.swapaxes(0, 1).reshape(depth, -1).astype(np.int8), bias + remainder
