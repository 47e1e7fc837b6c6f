"""The product of two maps, or of a map and a gate with one value for each channel."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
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
    Step,
    Values,
)
from omniflex_edge.backends.c.ops.gather import Gather
from omniflex_edge.backends.c.paths import pad
from omniflex_edge.backends.c.schedule import Task, reading
from omniflex_edge.graph import Node, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


_GAIN_SHIFT = 8
"""Bits that a multiplier has beyond `AFFINE_SHIFT`. They go once it has met the second input."""


class MultiplyStep(Step):
    KERNEL, STAGE, CALL = "multiply", "multiply", "stage_multiply(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        scales = np.vstack([numbers["zero"], numbers["multiplier"], numbers["bias"]]).T
        return {"scales": pad(scales, 0, self.layout.path.multiple)}


class GateStep(MultiplyStep):
    """Its second input has one position."""

    KERNEL, CALL = "gate", "stage_multiply_gate(work, index, at->y++)"

    def task(self) -> Task:
        y = np.arange(self.extent[0])
        return replace(super().task(), reads=(reading(y, y + 1), [range(1)] * len(y)))


class Multiply(IntegerOp):
    LOWERS, INPUTS, CHANNELWISE = (ops.Multiply,), range(2, 3), True
    STEPS, FILES = (MultiplyStep, GateStep), ("multiply",)

    kind: Literal["multiply"] = "multiply"

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        shape, gate_last = to.shape(node.name), sorted(node.inputs, key=to.shape, reverse=True)
        is_gated = list(map(to.shape, gate_last)) == [shape, (1, 1, shape[2])]
        to.add(
            cls,
            node,
            inputs=list(map(to.map, gate_last)) if is_gated else Gather.broadcast(node, to),
        )
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        return {"GAIN_SHIFT": _GAIN_SHIFT}

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        first, second = (shapes[name] for name in self.inputs)
        if first[2] != self.channels or second not in (first, (1, 1, self.channels)):
            raise ValueError
        return first

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        own = dict.fromkeys(("multiplier", "bias"), ("int32", (self.channels,)))
        return {"zero": ("int32", (2, self.channels)), **own}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("zero points", numbers["zero"], -128, 127)
        self.require("gains", gains := 255 * magnitude(numbers["multiplier"]))
        self.require("products", 256 * ((gains >> _GAIN_SHIFT) + 1) + magnitude(numbers["bias"]))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        first, second = (
            values[x] - zero for x, zero in zip(self.inputs, numbers["zero"], strict=True)
        )
        gain = second * numbers["multiplier"] + 2**_GAIN_SHIFT // 2 >> _GAIN_SHIFT
        return saturate(first * gain + numbers["bias"] >> AFFINE_SHIFT)

    def quantize(self, q: "Quantizer") -> None:
        steps, zeros = np.array([q.scales[name] for name in self.inputs]).swapaxes(0, 1)
        finest = steps.prod(0) * 2**16 * 2**AFFINE_SHIFT / ROOM
        scale, zero = q.covering(self, finest)
        numbers = {
            "zero": int32(zeros),
            "multiplier": int32(steps.prod(0) / scale * 2 ** (AFFINE_SHIFT + _GAIN_SHIFT)),
            "bias": int32((zero + 0.5) * 2**AFFINE_SHIFT),
        }
        q.add(self, numbers, (scale, zero))

    def steps(self, layout: "Layout") -> Iterable[Step]:
        is_gated = layout.graph.shapes[self.inputs[1]][:2] == (1, 1)
        yield (GateStep if is_gated else MultiplyStep)(layout, self, self.inputs, self.name)
