"""A value that depends on no input. It has a batch of one."""

from typing import ClassVar, Literal

from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op, WeightShapes


class Constant(Op):
    INPUTS: ClassVar[range] = range(1)

    kind: Literal["constant"] = "constant"
    shape: tuple[PositiveInt, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return {"value": self.shape}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return w["value"][None]
