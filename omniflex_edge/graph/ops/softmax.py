"""Softmax over the channels, or its logarithm."""

from typing import Literal

import numpy as np

from omniflex_edge.graph.arrays import Floats, softmax
from omniflex_edge.graph.ops.base import Arrays, Channelwise, Observation, Op


class Softmax(Channelwise):
    kind: Literal["softmax"] = "softmax"
    function: Literal["softmax", "log_softmax"] = "softmax"

    @classmethod
    def named(cls, function: str, **settings: float) -> Op | None:
        return cls(function=function) if function in ("softmax", "log_softmax") else None

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        return Observation(self.forward(w, *inputs), {"peak": inputs[0].max(-1, keepdims=True)})

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        if self.function == "softmax":
            return softmax(inputs[0])
        shifted = inputs[0] - inputs[0].max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
