"""The positions that rank highest. Each is ranked as its row passes; then the best are taken."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.backends.c.arithmetic import Integers, Numbers, int32, magnitude
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, IntegerOp, Step, Values
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Node, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_WEIGHT = 2**22
"""Of all the channels of a rank together."""


class RankStep(Step):
    KERNEL, STAGE, CALL = "rank", "keep", "stage_keep_rank(work, index, at->y++)"

    @property
    def extent(self) -> Shape:
        return self.layout.graph.shapes[self.inputs[0]]

    def task(self) -> Task:
        return replace(super().task(), position_bytes=0, total_bytes=4 * math.prod(self.extent[:2]))

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": numbers["multiplier"]}


class KeepStep(Step):
    KERNEL, STAGE, CALL = "keep", "keep", "stage_keep(work, index, at->y++)"

    def task(self) -> Task:
        whole = [range(self.layout.graph.input_of(self.node)[0])] * self.node.count
        return replace(super().task(), reads=(whole, whole))

    def loops(self, turns: int) -> dict[str, int]:
        return {"outputs": turns * self.layout.graph.positions(self.node)}


class TopTokens(IntegerOp):
    LOWERS, INPUTS = (ops.TopTokens,), range(2, 3)
    STEPS, FILES = (RankStep, KeepStep), ("copy", "top_tokens")

    kind: Literal["top_tokens"] = "top_tokens"
    count: PositiveInt

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        assert isinstance(node.op, ops.TopTokens)
        to.add(cls, node, count=node.op.count)
        return True

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        if shapes[self.inputs[0]][2] != self.channels:
            raise ValueError
        return ops.TopTokens(count=self.count).output_shape(*(shapes[x] for x in self.inputs))

    def depth(self, graph: "IntegerGraph") -> int:
        return graph.positions(self) // self.channels + 1

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"multiplier": ("int32", graph.shapes[self.inputs[1]][2:])}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("ranks", 128 * magnitude(numbers["multiplier"]).sum())

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        tokens, ranked = (values[name] for name in self.inputs)
        return ops.TopTokens(count=self.count).pick(tokens, ranked @ numbers["multiplier"])

    def quantize(self, q: "Quantizer") -> None:
        scale, _ = q.scales[self.inputs[1]]  # Zero points add the same to every rank.
        q.add(self, {"multiplier": int32(np.divide(scale, scale.sum()) * _WEIGHT)}, q.read(self))

    def steps(self, layout: "Layout") -> Iterable[Step]:
        yield RankStep(layout, self, self.inputs[1:], ranks := f"{self.name}/ranks")
        yield KeepStep(layout, self, (self.inputs[0], ranks), self.name)
