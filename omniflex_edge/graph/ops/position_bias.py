"""A learned value for each position and channel. The paper's models have none."""

from typing import Literal

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Activated, Arrays, WeightShapes


class PositionBias(Activated):
    kind: Literal["position_bias"] = "position_bias"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return {"bias": shapes[0]}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] + w["bias"]
