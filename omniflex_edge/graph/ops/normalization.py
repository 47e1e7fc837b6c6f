"""Operators that scale and shift each channel. The fold merges them into their neighbours."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from omniflex_edge.graph.ops.base import Activated, Arrays, Floats, Op, Shape, WeightShapes


class BatchNorm(Activated):
    STATISTICS: ClassVar[tuple[str, ...]] = ("mean", "variance")

    kind: Literal["batch_norm"] = "batch_norm"
    epsilon: Annotated[FiniteFloat, Field(gt=0)] = 1e-3

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return dict.fromkeys(("gamma", "beta", *self.STATISTICS), shapes[0][2:])

    def gain_and_offset(self, w: Arrays) -> tuple[Floats, Floats]:
        gain = w["gamma"] / np.sqrt(w["variance"] + self.epsilon)
        return gain, w["beta"] - w["mean"] * gain

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        gain, offset = self.gain_and_offset(w)
        return inputs[0] * gain + offset


class Scale(Op):
    """`x * gain + offset` by constants: one for all channels, or one for each."""

    kind: Literal["scale"] = "scale"
    gain: tuple[FiniteFloat, ...] = (1.0,)
    offset: tuple[FiniteFloat, ...] = (0.0,)

    def output_shape(self, *shapes: Shape) -> Shape:
        if not {len(self.gain), len(self.offset)} <= {1, shapes[0][2]}:
            raise ValueError(f"its constants do not suit {shapes[0][2]} channels")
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
