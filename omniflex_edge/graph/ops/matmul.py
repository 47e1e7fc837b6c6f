"""The matrix product of two computed values. It serves only until its attention is found."""

import math
from typing import ClassVar, Literal

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op


class MatMul(Op):
    INPUTS: ClassVar[range] = range(2, 3)
    NEEDS_MAPS: ClassVar[bool] = False

    kind: Literal["matmul"] = "matmul"

    def output_shape(self, *shapes: Shape) -> Shape:
        a, b = shapes
        if len(a) < 2 or len(a) != len(b) or (*a[:-2], a[-1]) != b[:-1]:
            raise ValueError(f"it cannot multiply the shapes {a} and {b}")
        return *a[:-1], b[-1]

    def macs(self, *shapes: Shape) -> int:
        return math.prod(shapes[0]) * shapes[1][-1]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] @ inputs[1]
