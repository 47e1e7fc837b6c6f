"""Bilinear resizing. Taking the nearest position is a gather."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op

Alignment = Literal["half_pixel", "align_corners", "asymmetric"]


class Resize(Op):
    KEEPS_SCALE: ClassVar[bool] = True

    kind: Literal["resize"] = "resize"
    size: tuple[PositiveInt, PositiveInt]
    alignment: Alignment = "half_pixel"

    def output_shape(self, *shapes: Shape) -> Shape:
        return *self.size, shapes[0][2]

    def neighbours(self, shape: Shape, axis: int) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Along one axis: the places before and after each output, and the second one's weight."""
        at = coordinates(shape[axis], self.size[axis], self.alignment).clip(0, shape[axis] - 1)
        before = at.astype(int)
        return before, np.minimum(before + 1, shape[axis] - 1), at - before

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        for axis in (0, 1):
            before, after, share = self.neighbours(inputs[0].shape[1:], axis)
            first, second = x.take(before, axis + 1), x.take(after, axis + 1)
            x = first + (second - first) * share.reshape(-1, *[1] * (2 - axis)).astype(x.dtype)
        return x


def coordinates(length: int, size: int, alignment: Alignment) -> Floats:
    """Where each of `size` outputs lies among `length` inputs."""
    if alignment == "align_corners":
        return np.linspace(0, length - 1, size)
    half = 0.5 * (alignment == "half_pixel")
    return (np.arange(size) + half) * length / size - half
