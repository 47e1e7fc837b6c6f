"""Sums, differences, products and extremes of two values, with broadcasting."""

from typing import ClassVar, Literal

import numpy as np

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


class Extreme(Elementwise):
    INPUTS: ClassVar[range] = range(2, 3)

    kind: Literal["extreme"] = "extreme"
    function: Literal["maximum", "minimum"]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return getattr(np, self.function)(*inputs)
