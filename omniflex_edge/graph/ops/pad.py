"""A constant around a value."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import FiniteFloat, NonNegativeInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Op
from omniflex_edge.graph.window import Window


class Pad(Op):
    NEEDS_MAPS: ClassVar[bool] = False
    KEEPS_SCALE: ClassVar[bool] = True

    kind: Literal["pad"] = "pad"
    padding: tuple[NonNegativeInt, ...]
    """Before and after each axis, from the first. Later axes get none."""
    value: FiniteFloat = 0.0

    @property
    def window(self) -> Window | None:
        """The convolution's window that pads as this does, if there is one."""
        rows, columns, *others = self.widths(max(len(self.padding) // 2, 2)).tolist()
        return None if self.value or np.any(others) else Window(padding=(*rows, *columns))

    def widths(self, rank: int) -> np.ndarray:
        return np.pad(np.array(self.padding, int), (0, 2 * rank - len(self.padding))).reshape(-1, 2)

    def output_shape(self, *shapes: Shape) -> Shape:
        return tuple((self.widths(len(shapes[0])).sum(1) + shapes[0]).tolist())

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        widths = [(0, 0), *self.widths(inputs[0].ndim - 1)]
        return np.pad(inputs[0], widths, constant_values=self.value)
