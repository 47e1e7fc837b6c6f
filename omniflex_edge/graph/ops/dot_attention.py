"""`softmax(scale * queries @ keys.T) @ values`, for each head's share of the channels."""

import math
from typing import ClassVar, Literal

from pydantic import FiniteFloat, PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape, softmax
from omniflex_edge.graph.ops.base import Arrays, Channelwise


class DotAttention(Channelwise):
    """Each position of its three inputs is a token."""

    INPUTS: ClassVar[range] = range(3, 4)

    kind: Literal["dot_attention"] = "dot_attention"
    heads: PositiveInt
    scale: FiniteFloat

    def output_shape(self, *shapes: Shape) -> Shape:
        queries, keys, values = shapes
        uneven = queries[-1] % self.heads or values[-1] % self.heads
        if uneven or queries[-1] != keys[-1] or keys[:-1] != values[:-1]:
            raise ValueError(f"its queries, keys and values {shapes} do not suit each other")
        return *queries[:-1], values[-1]

    def macs(self, *shapes: Shape) -> int:
        queries, keys, values = shapes
        return math.prod(queries[:-1]) * (math.prod(keys) + math.prod(values))

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        queries, keys, values = (
            x.reshape(len(x), -1, self.heads, x.shape[-1] // self.heads).swapaxes(1, 2)
            for x in inputs
        )
        context = softmax(self.scale * queries @ keys.swapaxes(2, 3)) @ values
        return context.swapaxes(1, 2).reshape(-1, *inputs[0].shape[1:-1], inputs[2].shape[-1])
