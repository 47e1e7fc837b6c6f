"""Batch normalization. The fold merges it into a neighbour."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Activated, Arrays, Channelwise, WeightShapes


class BatchNorm(Channelwise, Activated):
    STATISTICS: ClassVar[tuple[str, ...]] = ("mean", "variance")

    kind: Literal["batch_norm"] = "batch_norm"
    epsilon: Annotated[FiniteFloat, Field(gt=0)] = 1e-3

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return dict.fromkeys(("gamma", "beta", *self.STATISTICS), shapes[0][-1:])

    def gain_and_offset(self, w: Arrays) -> tuple[Floats, Floats]:
        gain = w["gamma"] / np.sqrt(w["variance"] + self.epsilon)
        return gain, w["beta"] - w["mean"] * gain

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        gain, offset = self.gain_and_offset(w)
        return inputs[0] * gain + offset
