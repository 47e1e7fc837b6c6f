"""How far each value is below the highest of its neighbourhood: the paper's equation 1."""

from typing import Literal

from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op
from omniflex_edge.graph.ops.pool import MaxPool
from omniflex_edge.graph.window import Window


class Contrast(Op):
    kind: Literal["contrast"] = "contrast"
    size: PositiveInt = 3

    def pool(self, shape: Shape) -> MaxPool:
        return MaxPool(window=Window.same(shape, (self.size, self.size)))

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        return self.pool(x.shape[1:]).compute(w, x) - x
