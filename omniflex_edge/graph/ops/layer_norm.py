"""Each position's channels brought to a mean of 0 and a variance of 1, then scaled."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Arrays, Channelwise, Observation, WeightShapes


class LayerNorm(Channelwise):
    kind: Literal["layer_norm"] = "layer_norm"
    epsilon: Annotated[FiniteFloat, Field(gt=0)]

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return dict.fromkeys(("gamma", "beta"), shapes[0][-1:])

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.observe(w, *inputs).output

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        centred = inputs[0] - inputs[0].mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True) + self.epsilon
        scaled = (normalized := centred / np.sqrt(variance)) * w["gamma"]
        inner = {"centred": centred, "variance": variance, "normalized": normalized}
        return Observation(scaled + w["beta"], inner | {"scaled": scaled})
