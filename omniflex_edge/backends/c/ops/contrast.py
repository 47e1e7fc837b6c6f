"""The graph branch where only its mean is read: a map's sums, and then its contrast's."""

from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import Integers, Numbers
from omniflex_edge.backends.c.ops.add import Add
from omniflex_edge.backends.c.ops.base import Part, Values
from omniflex_edge.backends.c.ops.pool import MaxPool
from omniflex_edge.backends.c.ops.sum import Sum, SumStep
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Node, Window, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph

_NEIGHBOURS = Window(size=(3, 3), padding=(1, 1, 1, 1))


class ContrastStep(SumStep):
    KERNEL, STAGE, CALL = "contrast", "graph", "stage_graph(work, index, at->y++)"

    def task(self) -> Task:
        return replace(super().task(), window=(3, 1, 1))


class Contrast(Sum):
    LOWERS, SUMS = (ops.Contrast,), 2
    STEPS, FILES = (ContrastStep,), ("contrast",)

    kind: Literal["contrast"] = "contrast"  # type: ignore[assignment]

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        (source,), op = node.inputs, node.op
        assert isinstance(op, ops.Contrast)
        x, channels = to.map(source), to.shape(source)[2]
        if op.size == 3 and to.only_averaged(node):
            # It takes the place of any plain sums of the same map.
            to.features[node.name] = (Part(to.append(cls.of(source, to)), channels, channels),)
        else:
            window = op.pool(to.shape(source)).window
            peak = MaxPool(name=f"{node.name}/peak", inputs=(x,), channels=channels, window=window)
            to.add(Add, node, inputs=(to.append(peak), x))
        return True

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]]
        peaks = reduce(np.maximum, _NEIGHBOURS.shifted(x, -128)).astype(np.int16)
        contrast = (peaks - x).sum((1, 2), keepdims=True, dtype=np.int64) >> self.shift
        return np.concatenate([super().compute(graph, numbers, values), contrast], axis=-1)
