"""Global average pooling."""

from typing import Literal

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op


class Mean(Op):
    kind: Literal["mean"] = "mean"

    def output_shape(self, *shapes: Shape) -> Shape:
        return 1, 1, shapes[0][2]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0].mean((1, 2), keepdims=True)
