"""Bilinear resizing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int32,
    saturate,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    Fields,
    IntegerOp,
    Step,
    Values,
)
from omniflex_edge.backends.c.schedule import Task, reading
from omniflex_edge.graph import Node, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph


_BITS = 11
"""Of a weight along one axis."""


class ResizeStep(Step):
    KERNEL, STAGE, CALL = "resize", "resize", "stage_resize(work, index, at->y++)"

    def task(self) -> Task:
        above, below, _ = self.node.neighbours(self.layout.graph, 0)
        return replace(super().task(), reads=(reading(above, below + 1),))

    def arrays(self, numbers: Numbers) -> Arrays:
        down, along = (self.node.neighbours(self.layout.graph, axis).T for axis in (0, 1))
        return {"scales": int32(np.vstack([down, along * [self.pitch, self.pitch, 1]]))}


class Resize(IntegerOp):
    LOWERS, STEPS, FILES, CHANNELWISE = (ops.Resize,), (ResizeStep,), ("resize",), True

    kind: Literal["resize"] = "resize"
    op: ops.Resize

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        to.add(cls, node, op=node.op)
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        return {"RESIZE_BITS": _BITS}

    def neighbours(self, graph: "IntegerGraph", axis: int) -> Integers:
        before, after, share = self.op.neighbours(graph.input_of(self), axis)
        return int32([before, after, share * 2**_BITS])

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return self.op.output_shape(super().output_shape(shapes))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]].astype(np.int32)
        for axis in (0, 1):
            before, after, share = self.neighbours(graph, axis)
            share = share.reshape(-1, *[1] * (2 - axis))
            x = x.take(before, axis + 1) * (2**_BITS - share) + x.take(after, axis + 1) * share
        return saturate(x + 2 ** (2 * _BITS - 1) >> 2 * _BITS)
