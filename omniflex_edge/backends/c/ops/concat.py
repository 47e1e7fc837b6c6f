"""Maps laid side by side, or one within padding."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int8,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    Fields,
    IntegerOp,
    Step,
    Values,
)
from omniflex_edge.backends.c.schedule import Task, reading
from omniflex_edge.graph import Node, Shape, ops
from omniflex_edge.graph.graph import MAX_MAP_ELEMENTS
from omniflex_edge.quantize.calibration import Range

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class ConcatStep(Step):
    KERNEL, STAGE, CALL = "concat", "move", "stage_move_parts(work, index, at->y++)"

    def task(self) -> Task:
        y, reads = np.arange(self.extent[0]), []
        for name, (top, _, _) in zip(self.inputs, self.node.corners, strict=True):
            rows = self.layout.graph.shapes[name][0]
            reads.append(reading((y - top).clip(0, rows), (y + 1 - top).clip(0, rows)))
        return replace(super().task(), reads=tuple(reads))

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"fill": numbers.get("fill")}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        parts = constants.tables.setdefault("parts", [])
        own: Fields = {"start": len(parts), "depth": len(self.inputs), "input": 0, "other": 0}
        for name, (top, left, channel) in zip(self.inputs, self.node.corners, strict=True):
            at, channels = left * self.pitch + channel, self.layout.graph.shapes[name][2]
            parts.append(
                {"map": self.layout.map_of(name), "top": top, "at": at, "channels": channels}
            )
        return super().fields(numbers, constants) | own


class Concat(IntegerOp):
    LOWERS, INPUTS = (ops.Concat, ops.Pad), range(1, 65)
    STEPS, FILES = (ConcatStep,), ("copy", "concat")

    kind: Literal["concat"] = "concat"
    size: tuple[PositiveInt, PositiveInt]
    corners: tuple[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt], ...]
    """The row, column and channel at which each input begins."""
    filled: bool = False
    """Whether padding lies around its one input."""

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        op, inputs, size = node.op, [to.map(x) for x in node.inputs], to.shape(node.name)[:2]
        if isinstance(op, ops.Pad):
            to.add(cls, node, size=size, corners=[op.widths(3)[:, 0].tolist()], filled=True)
            return True
        assert isinstance(op, ops.Concat)
        if to.quantized or op.axis != 2:
            inputs = [to.rescaled(x, f"{node.name}/input{n}") for n, x in enumerate(node.inputs)]
        starts = np.cumsum([0, *(to.shape(x)[op.axis] for x in node.inputs[:-1])])
        corners = np.outer(starts, np.arange(3) == op.axis).tolist()
        to.add(cls, node, inputs=inputs, size=size, corners=corners)
        return True

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        shape = (*self.size, self.channels)
        covered = (
            np.zeros(shape, np.int8)
            if math.prod(shape) <= MAX_MAP_ELEMENTS
            else np.zeros((0, 0, 0))
        )
        for region in self._regions(shapes):
            covered[region] += 1
        whole = covered.sum() == sum(math.prod(shapes[name]) for name in self.inputs)
        if not whole or covered.max() > 1 or not (self.filled or covered.all()):
            raise ValueError
        return shape

    def _regions(self, shapes: Mapping[str, Shape]) -> Iterable[tuple[slice, ...]]:
        for name, corner in zip(self.inputs, self.corners, strict=True):
            yield tuple(slice(at, at + n) for at, n in zip(corner, shapes[name], strict=True))

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"fill": ("int8", (self.channels,))} if self.filled else {}

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        shape = len(values[self.inputs[0]]), *graph.shapes[self.name]
        joined = np.full(shape, numbers.get("fill", 0), np.int8)
        for name, region in zip(self.inputs, self._regions(graph.shapes), strict=True):
            joined[:, *region] = values[name]
        return joined

    def request(self, q: "Quantizer") -> None:
        for name, (_, _, first) in zip(self.inputs, self.corners, strict=True):
            low, high = (end[first:][: q.graph.shapes[name][2]] for end in q.range(self.name))
            # What a reader asks of this one goes on to the inputs that nothing else reads.
            if name.startswith(f"{self.name}/") or (
                self.name in q.ranges and q.has_one_reader(name)
            ):
                q.ranges[name] = Range(low, high)

    def quantize(self, q: "Quantizer") -> None:
        value = getattr(q.origins[self.name][0].op, "value", 0)
        scale, zero = q.covering(self, np.zeros(self.channels))
        for name, region in zip(self.inputs, self._regions(q.graph.shapes), strict=True):
            scale[region[2]], zero[region[2]] = q.scales[name]
        q.add(self, {"fill": int8(value / scale + zero)} if self.filled else {}, (scale, zero))
