"""Sums, differences and products of two values, with broadcasting."""

from typing import ClassVar, Literal

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Activated, Arrays, Elementwise


class Add(Elementwise, Activated):
    INPUTS: ClassVar[range] = range(2, 3)

    kind: Literal["add"] = "add"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] + inputs[1]


class Subtract(Elementwise, Activated):
    INPUTS: ClassVar[range] = range(2, 3)

    kind: Literal["subtract"] = "subtract"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] - inputs[1]


class Multiply(Elementwise, Activated):
    INPUTS: ClassVar[range] = range(2, 3)

    kind: Literal["multiply"] = "multiply"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] * inputs[1]
