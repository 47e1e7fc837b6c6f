"""Rounding a layer's weights to int8 so that its outputs, not its weights, change least."""

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph.ops.base import Floats

_DAMPING = 1e-3
_MAX_COMPENSATED_INPUTS = 2048


class Moments:
    """The mean and covariance of a layer's inputs, gathered a batch of rows at a time."""

    def __init__(self, size: int) -> None:
        self._count = 0
        self._sum = np.zeros(size)
        self._products = np.zeros((size, size)) if size <= _MAX_COMPENSATED_INPUTS else None

    def add(self, inputs: NDArray[np.number]) -> None:
        rows = inputs.reshape(-1, len(self._sum)).astype(np.float64)
        self._count += len(rows)
        self._sum += rows.sum(0)
        if self._products is not None:
            self._products += rows.T @ rows

    @property
    def mean(self) -> Floats:
        return self._sum / self._count

    @property
    def covariance(self) -> Floats | None:
        """None for a layer so wide that the matrix would cost more than it gains."""
        if self._products is None:
            return None
        squares = self._products / self._count
        # Where the inputs are constant, rounding alone could make a variance negative.
        floor = 1e-12 * np.trace(squares) * np.eye(len(squares))
        return squares - np.outer(self.mean, self.mean) + floor


def round_layer(
    kernel: Floats, bias: Floats, scale: Floats | float, mean: Floats, covariance: Floats | None
) -> tuple[NDArray[np.int8], Floats]:
    """Round an (inputs, outputs) kernel to multiples of `scale`, one value or one per output.

    Inputs here are strongly correlated, so each row's rounding error can be largely cancelled by
    the rows not yet rounded (the method of GPTQ, arXiv 2210.17323). The returned float bias
    cancels the error that remains at the mean input.
    """
    steps = kernel.astype(np.float64) / scale
    if covariance is not None and np.trace(covariance) > 0:
        damped = covariance + np.eye(len(steps)) * _DAMPING * np.trace(covariance) / len(steps)
        spread = np.linalg.cholesky(np.linalg.inv(damped)).T
        for row in range(len(steps) - 1):
            error = steps[row] - np.clip(np.round(steps[row]), -127, 127)
            steps[row + 1 :] -= np.outer(spread[row, row + 1 :] / spread[row, row], error)
    rounded = np.clip(np.round(steps), -127, 127)
    return rounded.astype(np.int8), bias + mean @ (kernel - rounded * scale)
