"""A mean or a maximum over any axes, which stay with a length of 1. It becomes pooling."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op


class Reduce(Op):
    NEEDS_MAPS: ClassVar[bool] = False

    kind: Literal["reduce"] = "reduce"
    function: Literal["mean", "max"]
    axes: tuple[NonNegativeInt, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(shapes[0]))

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        axes = tuple(axis + 1 for axis in self.axes)
        return getattr(np, self.function)(inputs[0], axes, keepdims=True)
