"""Pooling, and the graph branch's contrast."""

from functools import reduce
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.graph.ops.base import Arrays, Floats, Op, Shape
from omniflex_edge.graph.ops.window import Window


class _Pool(Op):
    """As in TensorFlow, the padding is `same` or `valid`, and takes no part in the result."""

    window: Window

    def output_shape(self, *shapes: Shape) -> Shape:
        if not self.window.padding_name(shapes[0]):
            raise ValueError("pooling takes only `same` or `valid` padding")
        return self.window.output_shape(shapes[0], shapes[0][2])


class MaxPool(_Pool):
    kind: Literal["max_pool"] = "max_pool"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return reduce(np.maximum, self.window.shifted(inputs[0], -np.inf))


class AveragePool(_Pool):
    kind: Literal["average_pool"] = "average_pool"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        counts = self.window.views(np.ones_like(x[:1, ..., :1])).sum((3, 4))
        return self.window.views(x).sum((3, 4)) / counts


class Mean(Op):
    """Global average pooling."""

    kind: Literal["mean"] = "mean"

    def output_shape(self, *shapes: Shape) -> Shape:
        return 1, 1, shapes[0][2]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0].mean((1, 2), keepdims=True)


class Contrast(Op):
    """How far each value is below the highest of its neighbourhood: the paper's equation 1."""

    kind: Literal["contrast"] = "contrast"
    size: PositiveInt = 3

    def pool(self, shape: Shape) -> MaxPool:
        return MaxPool(window=Window.same(shape, (self.size, self.size)))

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        return self.pool((x.shape[1], x.shape[2], x.shape[3])).compute(w, x) - x
