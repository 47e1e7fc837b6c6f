"""A leaky ReLU with a learned slope for each channel."""

from typing import Literal

import numpy as np

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Channelwise, WeightShapes


class PRelu(Channelwise):
    kind: Literal["prelu"] = "prelu"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return {"alpha": shapes[0][-1:]}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return np.where(inputs[0] > 0, inputs[0], inputs[0] * w["alpha"])
