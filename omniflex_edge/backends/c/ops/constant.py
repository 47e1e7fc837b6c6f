"""A constant as a map, a row at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int8,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    IntegerOp,
    Masks,
    Step,
    Values,
)
from omniflex_edge.graph import Node, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class ConstantStep(Step):
    KERNEL, STAGE, CALL = "literal", "move", "stage_move_constant(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"fill": numbers["value"]}


class Constant(IntegerOp):
    LOWERS, INPUTS = (ops.Constant,), range(1)
    STEPS, FILES = (ConstantStep,), ("copy", "constant")

    kind: Literal["constant"] = "constant"
    size: tuple[PositiveInt, PositiveInt]

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        to.add(cls, node, size=to.shape(node.name)[:2])
        return True

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return *self.size, self.channels

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"value": ("int8", graph.shapes[self.name])}

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        return numbers["value"][None]

    def mark_read(self, numbers: Numbers, read: Masks) -> None:
        read[self.name][:] = True

    def quantize(self, q: "Quantizer") -> None:
        value = q.network.weights_of(q.origins[self.name][0])["value"]
        scale, zero = q.covering(self, np.zeros(self.channels))
        q.add(self, {"value": int8(value / scale + zero)}, (scale, zero))
