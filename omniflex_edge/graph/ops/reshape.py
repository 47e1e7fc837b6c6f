"""The same elements in another shape, or in another order of axes."""

import math
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Move


class Reshape(Move):
    kind: Literal["reshape"] = "reshape"
    shape: tuple[PositiveInt, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        if math.prod(shapes[0]) != math.prod(self.shape):
            raise ValueError(f"it cannot reshape {shapes[0]} to {self.shape}")
        return self.shape

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0].reshape(-1, *self.shape)


class Transpose(Move):
    """Reshapes to `split`, puts those axes in `order`, and reshapes to `shape`."""

    kind: Literal["transpose"] = "transpose"
    split: tuple[PositiveInt, ...]
    order: tuple[NonNegativeInt, ...]
    shape: tuple[PositiveInt, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = set(map(math.prod, (shapes[0], self.split, self.shape)))
        if len(sizes) > 1 or sorted(self.order) != list(range(len(self.split))):
            raise ValueError(f"it cannot transpose {shapes[0]} by {self.order}")
        return self.shape

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        x = inputs[0].reshape(-1, *self.split)
        return x.transpose(0, *(axis + 1 for axis in self.order)).reshape(-1, *self.shape)
