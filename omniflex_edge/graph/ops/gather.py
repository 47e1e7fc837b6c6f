"""Chosen rows, columns and channels: slices, shuffles, repeats and nearest resizing."""

from typing import Literal

from pydantic import NonNegativeInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Move


class Gather(Move):
    kind: Literal["gather"] = "gather"
    indices: tuple[tuple[NonNegativeInt, ...] | None, ...]
    """For each axis. None keeps it as it is."""

    def output_shape(self, *shapes: Shape) -> Shape:
        pairs = list(zip(self.indices, shapes[0], strict=True))
        if any(index and max(index) >= length for index, length in pairs):
            raise ValueError(f"it reads outside its input of {shapes[0]}")
        return tuple(length if index is None else len(index) for index, length in pairs)

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        for axis, index in enumerate(self.indices, 1):
            x = x if index is None else x.take(index, axis)
        return x
