"""Pooling in windows. The padding takes no part in the result."""

from functools import reduce
from typing import ClassVar, Literal

import numpy as np

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op
from omniflex_edge.graph.window import Window


class Pool(Op):
    KEEPS_SCALE: ClassVar[bool] = True

    window: Window

    def output_shape(self, *shapes: Shape) -> Shape:
        window = self.window
        if any(window.padding) and (
            window.dilated or max(np.subtract(window.padding, np.repeat(window.size, 2))) >= 0
        ):
            raise ValueError("some of its windows may hold nothing but padding")
        return self.window.output_shape(shapes[0], shapes[0][2])


class MaxPool(Pool):
    kind: Literal["max_pool"] = "max_pool"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return reduce(np.maximum, self.window.shifted(inputs[0], -np.inf))


class AveragePool(Pool):
    kind: Literal["average_pool"] = "average_pool"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        return self.window.views(x).sum((3, 4)) / self.window.counts(x.shape[1:]).astype(x.dtype)
