"""`x * gain + offset`, by constants or by a learned gain. The fold merges it into a neighbour."""

from typing import Literal

import numpy as np
from pydantic import FiniteFloat

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Channelwise, Op, WeightShapes


class Scale(Channelwise):
    """Each constant is one for all channels, or one for each."""

    kind: Literal["scale"] = "scale"
    gain: tuple[FiniteFloat, ...] = (1.0,)
    offset: tuple[FiniteFloat, ...] = (0.0,)

    @property
    def uniform(self) -> bool:
        return len(self.gain) == len(self.offset) == 1

    def constants(self, channels: int) -> tuple[Floats, Floats]:
        return np.broadcast_to(self.gain, channels), np.broadcast_to(self.offset, channels)

    def output_shape(self, *shapes: Shape) -> Shape:
        if not {len(self.gain), len(self.offset)} <= {1, shapes[0][-1]}:
            raise ValueError(f"its constants do not suit {shapes[0][-1]} channels")
        return shapes[0]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        return x * np.array(self.gain, x.dtype) + np.array(self.offset, x.dtype)


class Gain(Op):
    """A learned weight for each channel, which starts at 1."""

    kind: Literal["gain"] = "gain"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return {"gamma": (1, 1, shapes[0][2], 1)}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] * w["gamma"].ravel()
