"""Softmax over the channels of each position, or its logarithm."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    ROOM,
    Integers,
    Numbers,
    int32,
    magnitude,
    saturate,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    Fields,
    IntegerOp,
    Shift,
    Step,
    Values,
)
from omniflex_edge.graph import Node, Quantization, ops
from omniflex_edge.quantize.calibration import Range

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


_ONE, _SHARE_BITS, _LOG_BITS = 65535, 15, 10
_REACH = 12
"""Below a position's largest input by so much, a value adds nothing."""


class SoftmaxStep(Step):
    KERNEL, STAGE, CALL = "softmax", "softmax", "stage_softmax_map(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"weights": numbers["exp"], "scales": numbers["scales"]}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | {
            "shift": self.node.shift,
            "start": int(self.node.log),
        }


class Softmax(IntegerOp):
    """`scales` are a multiplier, a bias and, for `log`, the multiplier of the sum's logarithm."""

    LOWERS, STEPS, FILES = (ops.Softmax,), (SoftmaxStep,), ("math", "softmax")

    kind: Literal["softmax"] = "softmax"
    log: bool = False
    shift: Shift = 0

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        (source,), log = node.inputs, node.op != ops.Softmax()
        x = to.map(source) if to.quantized else to.rescaled(source, f"{node.name}/input")
        to.add(cls, node, inputs=(x,), log=log)
        return True

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"exp": ("uint16", (256,)), "scales": ("int32", (3,))}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("largest term", numbers["exp"][0], _ONE, _ONE)
        self.require("outputs", magnitude(numbers["scales"]) @ self._largest)

    @property
    def _largest(self) -> Integers:
        """What each of `scales` meets."""
        return np.array([255, 1, 15 << _LOG_BITS] if self.log else [2**_SHARE_BITS + 2, 1, 0])

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x, (multiplier, bias, per_log) = values[self.inputs[0]].astype(np.int64), numbers["scales"]
        gaps = x.max(-1, keepdims=True) - x
        terms = numbers["exp"][gaps].astype(np.int64)
        total = terms.sum(-1, keepdims=True)
        drop = np.frexp(total)[1] - _SHARE_BITS
        total >>= drop
        if not self.log:
            shares = terms * (2**30 // total) >> _SHARE_BITS + drop
            return saturate(shares * multiplier + bias >> self.shift)
        log2 = drop.astype(np.int64) - 2
        for _ in range(_LOG_BITS):
            total = total * total >> 14
            log2, total = 2 * log2 + (total >> 15), total >> (total >> 15)
        return saturate(bias - gaps * multiplier - log2 * per_log >> self.shift)

    def request(self, q: "Quantizer") -> None:
        assert q.calibration
        (origin,), ones = q.origins[self.name], np.ones(self.channels)
        low, high = q.calibration.range(origin.inputs[0])
        least = -np.inf if self.log else q.calibration.seen[f"{self.name}/peak"].low[0] - _REACH
        q.ranges[self.inputs[0]] = Range(ones * min(max(low.min(), least), 0), ones * high.max())

    def quantize(self, q: "Quantizer") -> None:
        step, ones = q.read(self)[0].max(), np.ones(self.channels)
        if q.calibration:
            held = Quantization.covering(q.calibration.range(self.name).low.min(), 1 - self.log)
        else:
            held = q.network.quantization[self.name]
        units = [step, math.log(2) / 2**_LOG_BITS] if self.log else [2**-_SHARE_BITS, 0]
        scales = np.array([units[0] / held.scale, held.zero_point + 0.5, units[1] / held.scale])
        shift = int(np.clip(np.log2(ROOM / (np.abs(scales) @ self._largest)), 0, 30))
        exp = np.round(_ONE * np.exp(-step * np.arange(256))).astype(np.uint16)
        numbers = {"exp": exp, "scales": int32(scales * 2**shift)}
        q.add(self, numbers, (ones * held.scale, ones * held.zero_point), shift=shift)
