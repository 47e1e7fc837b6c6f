"""Any function of one value, looked up in tables of 256 bytes.

An int8 file needs one table, and it is exact. In a float model one scale for all channels would
lose the quiet ones, so channels of a like range share one of several tables.
"""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveInt

from omniflex_edge.backends.c.arithmetic import TINY, Integers, Numbers, int8
from omniflex_edge.backends.c.ops.base import (
    VARIES,
    Arrays,
    ArrayTypes,
    IntegerOp,
    Masks,
    Step,
    Values,
)
from omniflex_edge.backends.c.paths import pad
from omniflex_edge.graph import Floats, Node, ops
from omniflex_edge.quantize.calibration import Range
from omniflex_edge.support.errors import InputError

if TYPE_CHECKING:
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_TABLES = 8
_FINEST = 1 / 64
"""The narrowest range that gets a table of its own, as a share of the widest."""
_MAX_TABLES = 256  # so that an offset fits 16 bits


class TableStep(Step):
    KERNEL, STAGE, CALL = "table", "activation", "stage_activation(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        middles = pad(numbers["choice"].astype(np.uint16), 0, self.layout.path.multiple) * 256 + 128
        return {
            "weights": numbers["tables"].view(np.uint8),
            "fill": middles.astype("<u2").view(np.int8),
        }


class Table(IntegerOp):
    LOWERS, STEPS, FILES, CHANNELWISE = (ops.Table,), (TableStep,), ("table",), True

    kind: Literal["table"] = "table"
    tables: PositiveInt = 1

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        (source,) = node.inputs
        after = to.sole_reader(node)
        if to.quantized and after and after.op == ops.Multiply() and source in after.inputs:
            to.add(cls, node, after)  # as a file spells a swish
        elif to.quantized or source in to.folded.inputs:
            to.add(cls, node)
        else:
            x = to.rescaled(source, f"{node.name}/input")
            to.add(cls, node, inputs=(x,), tables=min(_TABLES, to.shape(source)[2]))
        return True

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"tables": ("int8", (self.tables, 256)), "choice": ("uint8", (self.channels,))}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("tables", numbers["choice"], 0, self.tables - 1)

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        return numbers["tables"][numbers["choice"], values[self.inputs[0]].astype(np.int16) + 128]

    def request(self, q: "Quantizer") -> None:
        """A few ranges, without the ends where the function is flat."""
        assert q.calibration
        (origin,), (source,) = q.origins[self.name], self.inputs
        low, high = q.calibration.range(origin.inputs[0])
        x = np.linspace(low, high, 1024)
        y = self._function(q, x).clip(*q.calibration.range(self.name))
        moved = (np.abs(y - y[end]) > np.ptp(y, axis=0) / 1024 for end in (0, -1))
        first, last = next(moved).argmax(0), 1023 - next(moved)[::-1].argmax(0)
        low, high = (np.take_along_axis(x, at[None], 0)[0] for at in (first, last))
        q.ranges[source] = _shared(Range(low.clip(max=0), high.clip(min=0)), self.tables)

    def quantize(self, q: "Quantizer") -> None:
        scale, zero = q.read(self)
        kinds, choice = np.unique(np.stack([scale, zero], 1), axis=0, return_inverse=True)
        if len(kinds) > _MAX_TABLES:
            raise InputError(
                f"the input of {self.name} has {len(kinds)} scales, and tables for {_MAX_TABLES}"
            )
        y = self._function(q, (np.arange(-128, 128) - kinds[:, 1:]) * kinds[:, :1])
        if q.calibration:
            (low, high), ours = q.calibration.range(self.name), choice == np.arange(len(y))[:, None]
            low = np.maximum((low * ours).min(1), y.min(1)).clip(max=0)
            high = np.minimum((high * ours).max(1), y.max(1)).clip(min=0)
            scale = np.maximum((high - low) / 255, TINY)
            zero = np.round(-128 - low / scale)
        else:
            scale, zero = (each[:1] for each in q.stated(self.name))
        tables = int8(y / scale[:, None] + zero[:, None])
        numbers = {"tables": tables, "choice": choice.astype(np.uint8)}
        q.add(self, numbers, (scale[choice], zero[choice]), tables=len(tables))

    def _function(self, q: "Quantizer", x: Floats) -> Floats:
        origin, *product = q.origins[self.name]
        y = np.nan_to_num(origin.op.forward({}, x)).clip(-1e30, 1e30)
        held = q.network.quantization.get(origin.name)
        return x * held.real(held.round(y)) if product and held else y

    def fold_constants(
        self, graph: "IntegerGraph", numbers: Numbers, known: Values
    ) -> tuple[Numbers, ArrayLike]:
        given = known[self.inputs[0]]
        found = self.compute(graph, numbers, {self.inputs[0]: given.clip(max=127)})
        return numbers, np.where(given == VARIES, VARIES, found.astype(int))

    def cut(self, numbers: Numbers, kept: Masks) -> Numbers:
        return numbers | {"choice": numbers["choice"][kept[self.name]]}


def _shared(own: Range, count: int) -> Range:
    """Each channel's range, widened to that of its rung on a ladder of `count` sizes."""
    spans = own.high - own.low + TINY
    sizes = np.log(np.maximum(spans / spans.max(), _FINEST))
    rungs = np.minimum((sizes / (sizes.min() - TINY) * count).astype(int), count - 1)
    same = rungs == np.arange(count)[:, None]
    return Range((own.low * same).min(1)[rungs], (own.high * same).max(1)[rungs])
