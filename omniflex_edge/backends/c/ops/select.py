"""Chosen channels of a map, each held within limits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.c.arithmetic import Integers, Numbers, int8, int32
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, IntegerOp, Masks, Step, Values
from omniflex_edge.graph import Shape

if TYPE_CHECKING:
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class SelectStep(Step):
    KERNEL, STAGE, CALL = "select", "stem", "stage_stem_select(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": np.stack([numbers[part] for part in ("index", "low", "high")], axis=1)}


class Select(IntegerOp):
    """It repeats channels for a depth multiplier, and clamps where saturating does not."""

    STEPS, FILES = (SelectStep,), ("select",)

    kind: Literal["select"] = "select"

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return *shapes[self.inputs[0]][:2], self.channels

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        shape = (self.channels,)
        return {"index": ("int32", shape), "low": ("int8", shape), "high": ("int8", shape)}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("channels", numbers["index"], 0, graph.input_of(self)[2] - 1)

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        chosen = values[self.inputs[0]][..., numbers["index"]]
        return np.minimum(np.maximum(chosen, numbers["low"]), numbers["high"])

    def quantize(self, q: "Quantizer") -> None:
        scale, zero = q.read(self)
        index = np.arange(self.channels) // (self.channels // len(scale))
        q.add(self, selection(index), (scale[index], zero[index]))

    def mark_read(self, numbers: Numbers, read: Masks) -> None:
        read[self.inputs[0]][numbers["index"][read[self.name]]] = True

    def cut(self, numbers: Numbers, kept: Masks) -> Numbers:
        cut = {part: array[kept[self.name]] for part, array in numbers.items()}
        return cut | {"index": int32((np.cumsum(kept[self.inputs[0]]) - 1)[cut["index"]])}


def selection(index: ArrayLike, low: ArrayLike = -128, high: ArrayLike = 127) -> Numbers:
    index, low, high = np.broadcast_arrays(index, low, high)
    return {"index": index.astype(np.int32), "low": int8(low), "high": int8(high)}
