"""Layer normalization of each position of a wide map."""

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    ROOM,
    Integers,
    Numbers,
    excess_bits,
    int32,
    magnitude,
    saturate,
)
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, Fields, IntegerOp, Step, Values
from omniflex_edge.backends.c.ops.residual import Residual, is_wide
from omniflex_edge.graph import Node, ops
from omniflex_edge.quantize.calibration import Range

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_MAX_CHANNELS = 1000  # whose squares of 11 bits sum within 32
_FRACTION = 16
"""Steps of a mean in one step of the input."""
_LEAST_EPSILON, _MOST_EPSILON = 128, 2**22
_UNIT, _MAX_UNIT = 2**12, 2**12 + 64
"""The length of a normalized vector, and a bound on its elements."""


class LayerNormStep(Step):
    KERNEL, STAGE, CALL = "layer_norm", "norm", "stage_norm_layer(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": np.stack([numbers["multiplier"], numbers["bias"]], axis=1)}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | {"depth": self.node.epsilon}


class LayerNorm(IntegerOp):
    LOWERS, STEPS, FILES = (ops.LayerNorm,), (LayerNormStep,), ("math", "layer_norm")

    kind: Literal["layer_norm"] = "layer_norm"
    epsilon: Annotated[int, Field(ge=_LEAST_EPSILON, le=_MOST_EPSILON)] = _LEAST_EPSILON
    """As one more element of the centred vector."""

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        to.add(cls, node, inputs=(Residual.of(node.inputs[0], to),))
        return True

    def check(self, graph: "IntegerGraph") -> None:
        if self.name in graph.outputs or not is_wide(graph, self.inputs[0]):
            raise ValueError
        if self.channels > _MAX_CHANNELS:
            raise ValueError(f"a layer normalization takes {_MAX_CHANNELS:,} channels at most")

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return dict.fromkeys(("multiplier", "bias"), ("int32", (self.channels,)))

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require(
            "outputs", _MAX_UNIT * magnitude(numbers["multiplier"]) + magnitude(numbers["bias"])
        )

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]].astype(np.int64) * _FRACTION
        centred = x - x.sum(-1, keepdims=True) // self.channels
        largest = np.maximum(np.abs(centred).max(-1, keepdims=True), self.epsilon)
        drop = excess_bits(largest, 11)
        centred = centred + (1 << drop >> 1) >> drop
        squares = (centred * centred).sum(-1, keepdims=True) + (self.epsilon >> drop) ** 2
        unit = centred * ((_UNIT << 15) // np.sqrt(squares).astype(np.int64)) + 2**14 >> 15
        return saturate(unit * numbers["multiplier"] + numbers["bias"] >> AFFINE_SHIFT)

    def _real_epsilon(self, q: "Quantizer") -> float:
        (origin,) = q.origins[self.name]
        assert isinstance(origin.op, ops.LayerNorm)
        return (self.channels * origin.op.epsilon) ** 0.5

    def request(self, q: "Quantizer") -> None:
        """Even a quiet input needs a range that can hold the epsilon."""
        low, high = q.range(q.origins[self.name][0].inputs[0])
        q.ranges[self.inputs[0]] = Range(low, np.maximum(high, self._real_epsilon(q)))

    def quantize(self, q: "Quantizer") -> None:
        w = q.network.weights_of(q.origins[self.name][0])
        gain = w["gamma"].astype(np.float64) * self.channels**0.5 / _UNIT
        reach = _MAX_UNIT * np.abs(gain) + np.abs(w["beta"])
        scale, zero = q.covering(self, reach * 2**AFFINE_SHIFT / ROOM)
        numbers = {
            "multiplier": int32(gain / scale * 2**AFFINE_SHIFT),
            "bias": int32((w["beta"] / scale + zero + 0.5) * 2**AFFINE_SHIFT),
        }
        epsilon = round(self._real_epsilon(q) / q.read(self)[0][0] * _FRACTION)
        q.add(self, numbers, (scale, zero), epsilon=max(epsilon, _LEAST_EPSILON))
