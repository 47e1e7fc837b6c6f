"""The dense layer."""

import math
from typing import Literal

from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Activated, Arrays, KernelInputs, Observation, WeightShapes


class Dense(Activated):
    """Reads all of its input, flattened in HWC order, and gives a vector."""

    kind: Literal["dense"] = "dense"
    channels: PositiveInt
    bias: bool = True

    def output_shape(self, *shapes: Shape) -> Shape:
        return 1, 1, self.channels

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        kernel: WeightShapes = {"kernel": (math.prod(shapes[0]), self.channels)}
        return kernel | ({"bias": (self.channels,)} if self.bias else {})

    def macs(self, *shapes: Shape) -> int:
        return math.prod(shapes[0]) * self.channels

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        (x,) = inputs
        return (x.reshape(len(x), -1) @ w["kernel"] + w.get("bias", 0))[:, None, None]

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        seen = KernelInputs(inputs[0][:, None, None])
        return Observation(self.forward(w, *inputs), kernels={"": seen})
