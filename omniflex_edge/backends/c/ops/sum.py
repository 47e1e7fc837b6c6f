"""A map's sum over its positions, which is how a mean is taken."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import ZERO, Integers, Numbers
from omniflex_edge.backends.c.ops.base import Fields, IntegerOp, Part, Shift, Step, Values
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Node, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class SumStep(Step):
    KERNEL, STAGE, CALL = "sum", "pool", "stage_pool_global(work, index, at->y++)"

    @property
    def extent(self) -> Shape:
        return self.layout.graph.input_of(self.node)

    def task(self) -> Task:
        return replace(
            super().task(), position_bytes=0, total_bytes=4 * self.pitch * self.node.SUMS
        )

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | {"shift": self.node.shift}


class Sum(IntegerOp):
    LOWERS: ClassVar[tuple[type[ops.Op], ...]] = ops.Mean, ops.AveragePool, ops.Concat
    STEPS: ClassVar[tuple[type[Step], ...]] = (SumStep,)
    FILES = ("sum",)
    SUMS: ClassVar[int] = 1
    """Of each channel."""

    kind: Literal["sum"] = "sum"
    shift: Shift = 0
    """Bits by which the sums go down."""

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        if isinstance(node.op, ops.Concat) and to.shape(node.name)[:2] != (1, 1):
            return False
        joined: list[Part] = []
        for part in (part for name in node.inputs for part in to.parts(name)):
            last = joined[-1] if joined else None
            if last and (last.name, last.start + last.size) == (part.name, part.start):
                joined[-1] = last._replace(size=last.size + part.size)
            else:
                joined.append(part)
        to.keep_features(node, tuple(joined))
        return True

    @classmethod
    def of(cls, name: str, to: "Lowering") -> "Sum":
        rows, columns, channels = to.shape(name)
        shift = 0 if to.quantized else pooling_shift(rows * columns)
        return cls(
            name=f"{name}/sums", inputs=(to.map(name),), channels=cls.SUMS * channels, shift=shift
        )

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        if self.channels != self.SUMS * shapes[self.inputs[0]][2]:
            raise ValueError
        return 1, 1, self.channels

    def largest_feature(self, graph: "IntegerGraph") -> int:
        return max(255 * graph.positions(self) >> self.shift, 1)

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        raised = values[self.inputs[0]].astype(np.int16) - ZERO
        return raised.sum((1, 2), keepdims=True, dtype=np.int64) >> self.shift

    def quantize(self, q: "Quantizer") -> None:
        (scale, zero), unit = q.read(self), 2**self.shift / q.graph.positions(self)
        zeros = np.pad((zero - ZERO) / unit, (0, self.channels - len(zero)))
        q.add(self, {}, (np.tile(scale * unit, self.SUMS), zeros))


def pooling_shift(positions: int) -> int:
    """Brings a sum of 8-bit values over a map into 15 bits."""
    return max((positions - 1).bit_length() - 7, 0)
