"""`softmax(scale * queries @ keys.T) @ values`, for each head's share of the channels."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape, softmax
from omniflex_edge.graph.ops.base import Arrays, Channelwise, Observation


class DotAttention(Channelwise):
    """Each position of its inputs is a token. A fourth is the paper's gate, as in `Attention`."""

    INPUTS: ClassVar[range] = range(3, 5)

    kind: Literal["dot_attention"] = "dot_attention"
    heads: PositiveInt
    scale: FiniteFloat

    def output_shape(self, *shapes: Shape) -> Shape:
        queries, keys, values = shapes[:3]
        uneven = queries[-1] % self.heads or values[-1] % self.heads
        if uneven or queries[-1] != keys[-1] or keys[:-1] != values[:-1]:
            raise ValueError(f"its queries, keys and values {shapes} do not suit each other")
        return *queries[:-1], values[-1]

    def macs(self, *shapes: Shape) -> int:
        queries, keys, values = shapes[:3]
        return math.prod(queries[:-1]) * (math.prod(keys) + math.prod(values))

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return self._attend(*inputs)[0]

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        output, scores, weights = self._attend(*inputs)
        inner = {
            "scores": np.array([[scores.min()], [scores.max()]]),
            "best_score": scores.max(-1, keepdims=True),
            "usual_best_weight": np.median(weights.max(-1), (1, 2))[:, None],
        }
        return Observation(output, inner)

    def _attend(self, *inputs: Floats) -> tuple[Floats, Floats, Floats]:
        """The output, and the scores and weights as (sample, head, query, key)."""
        queries, keys, values, *gate = (
            x.reshape(len(x), -1, self.heads, x.shape[-1] // self.heads).swapaxes(1, 2)
            for x in inputs
        )
        scores = self.scale * queries @ keys.swapaxes(2, 3) + sum(x.swapaxes(2, 3) for x in gate)
        context = ((weights := softmax(scores)) @ values).swapaxes(1, 2)
        return context.reshape(-1, *inputs[0].shape[1:-1], inputs[2].shape[-1]), scores, weights
