"""Pooling in windows."""

from collections.abc import Mapping
from functools import reduce
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.c.arithmetic import Integers, Numbers, multiply_high, saturate
from omniflex_edge.backends.c.ops.base import Arrays, IntegerOp, Values
from omniflex_edge.backends.c.ops.window import TapStep
from omniflex_edge.graph import Node, Shape, Window, ops
from omniflex_edge.support.errors import InputError

if TYPE_CHECKING:
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class MaxStep(TapStep):
    KERNEL, STAGE, CALL = "max_pool", "pool", "stage_pool_max(work, index, at->y++)"


class AverageStep(TapStep):
    KERNEL, STAGE, CALL = "average_pool", "pool", "stage_pool_average(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": reciprocals(np.arange(self.depth) + 1).astype(np.int32)}


class _Pool(IntegerOp):
    FILES, CHANNELWISE = ("window", "pool"), True

    window: Window

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        op = node.op
        assert isinstance(op, ops.Pool)
        if isinstance(op, ops.AveragePool) and op.window.covers(to.shape(node.inputs[0])):
            return False
        to.add(cls, node, window=op.window)
        return True

    def depth(self, graph: "IntegerGraph") -> int:
        return self.window.taps

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        super().output_shape(shapes)
        return ops.MaxPool(window=self.window).output_shape(shapes[self.inputs[0]])

    def quantize(self, q: "Quantizer") -> None:
        held = q.network.quantization
        if held and held[self.name] != held[q.origins[self.name][0].inputs[0]]:
            raise InputError(f"the pooling {self.name} changes its input's scale")
        super().quantize(q)

    def fold_constants(
        self, graph: "IntegerGraph", numbers: Numbers, known: Values
    ) -> tuple[Numbers, ArrayLike]:
        return numbers, known[self.inputs[0]]


class MaxPool(_Pool):
    LOWERS, STEPS = (ops.MaxPool,), (MaxStep,)

    kind: Literal["max_pool"] = "max_pool"

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        return reduce(np.maximum, self.window.shifted(values[self.inputs[0]], -128))


class AveragePool(_Pool):
    LOWERS, STEPS = (ops.AveragePool,), (AverageStep,)

    kind: Literal["average_pool"] = "average_pool"

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]]
        counts = self.window.counts(x.shape[1:])
        sums = reduce(np.add, self.window.shifted(x.astype(np.int32)))
        return saturate(multiply_high(4 * sums, reciprocals(counts)))


def reciprocals(counts: Integers) -> Integers:
    """A little over a quarter of 2**32 / count, so that halves round away from zero."""
    return 2**30 // counts.astype(np.int64) + 1
