"""Values joined along an axis."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op


class Concat(Op):
    INPUTS: ClassVar[range] = range(2, 65)
    NEEDS_MAPS: ClassVar[bool] = False

    kind: Literal["concat"] = "concat"
    axis: NonNegativeInt = 2

    def output_shape(self, *shapes: Shape) -> Shape:
        others = {(shape[: self.axis], shape[self.axis + 1 :]) for shape in shapes}
        if len(others) > 1 or self.axis >= min(map(len, shapes)):
            raise ValueError(f"it cannot join {shapes} along the axis {self.axis}")
        before, after = others.pop()
        return *before, sum(shape[self.axis] for shape in shapes), *after

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        count = max(map(len, inputs))  # A constant has a batch of one.
        parts = [np.broadcast_to(x, (count, *x.shape[1:])) for x in inputs]
        return np.concatenate(parts, self.axis + 1)
