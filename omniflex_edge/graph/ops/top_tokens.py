"""The positions of a map that rank highest, as a column of tokens."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Observation, Op


class TopTokens(Op):
    """A position's rank is its mean in the second input. Of equal ones, the earlier comes first."""

    INPUTS: ClassVar[range] = range(2, 3)
    JUMPS: ClassVar[bool] = True

    kind: Literal["top_tokens"] = "top_tokens"
    count: PositiveInt

    def output_shape(self, *shapes: Shape) -> Shape:
        rows, columns, channels = shapes[0]
        if shapes[1][:2] != (rows, columns) or self.count > rows * columns:
            raise ValueError(f"it cannot keep {self.count:,} of the tokens of {shapes}")
        return self.count, 1, channels

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.pick(inputs[0], inputs[1].mean(-1))

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        return Observation(self.forward(w, *inputs), {"ranks": inputs[1].mean(-1, keepdims=True)})

    def pick(self, x: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        order = np.argsort(-ranks.reshape(len(x), -1), kind="stable")[:, : self.count]
        return np.take_along_axis(x.reshape(len(x), -1, 1, x.shape[3]), order[..., None, None], 1)
