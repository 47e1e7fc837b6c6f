"""The larger or the smaller of two scaled maps. A PReLU is that of a map and itself."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int32,
    magnitude,
    saturate,
)
from omniflex_edge.backends.c.ops.add import scaled_terms
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    Fields,
    IntegerOp,
    Shift,
    Step,
    Values,
)
from omniflex_edge.backends.c.ops.gather import Gather
from omniflex_edge.graph import Node, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class ExtremeStep(Step):
    KERNEL, STAGE, CALL = "extreme", "activation", "stage_activation_extreme(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": np.vstack([numbers["multiplier"], numbers["bias"], numbers["smaller"]]).T}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | {"shift": self.node.shift}


class Extreme(IntegerOp):
    LOWERS, INPUTS, CHANNELWISE = (ops.Extreme, ops.PRelu), range(2, 3), True
    STEPS, FILES = (ExtremeStep,), ("extreme",)

    kind: Literal["extreme"] = "extreme"
    shift: Shift = 0

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        inputs = Gather.broadcast(node, to)
        to.add(cls, node, inputs=(inputs[0], inputs[-1]))
        return True

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        own = dict.fromkeys(("multiplier", "bias"), ("int32", (2, self.channels)))
        return {"smaller": ("int32", (self.channels,)), **own}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("terms", 128 * magnitude(numbers["multiplier"]) + magnitude(numbers["bias"]))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        a, b = (
            values[x] * numbers["multiplier"][n] + numbers["bias"][n]
            for n, x in enumerate(self.inputs)
        )
        return saturate(
            np.where(numbers["smaller"], np.minimum(a, b), np.maximum(a, b)) >> self.shift
        )

    def quantize(self, q: "Quantizer") -> None:
        (origin,), none = q.origins[self.name], np.zeros(self.channels)
        gains, zeros = np.array([q.scales[name] for name in self.inputs]).swapaxes(0, 1)
        if isinstance(origin.op, ops.Extreme):
            smaller = none + (origin.op.function == "minimum")
        else:
            alpha = q.network.weights_of(origin)["alpha"]
            gains[1], smaller = gains[1] * alpha, none + (alpha > 1)
        scales, shift, multiplier, bias = scaled_terms(self, q, gains, zeros, none)
        numbers = {
            "multiplier": multiplier,
            "bias": int32(bias[:2] + bias[2]),
            "smaller": int32(smaller),
        }
        q.add(self, numbers, scales, shift=shift)
