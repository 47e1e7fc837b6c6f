"""What the operators share that end in a multiplier and a bias for each channel."""

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    POSITION_SHIFT,
    Integers,
    Numbers,
    int32,
    magnitude,
    multiply_high,
    saturate,
)
from omniflex_edge.backends.c.ops.base import ArrayTypes, Fields, IntegerOp, Shift
from omniflex_edge.graph import Floats

if TYPE_CHECKING:
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class Scaled(IntegerOp):
    """Multipliers are short, or take all 32 bits if they are an int8 file's."""

    shift: Shift = 0
    """Bits by which a sum goes up, to meet a long multiplier."""
    zero_point: Annotated[int, Field(ge=-128, le=127)] = 0
    """Added after a long multiplier. A short one's bias holds it."""

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return dict.fromkeys(("multiplier", "bias"), ("int32", (self.channels,)))

    def check_sums(self, graph: "IntegerGraph", numbers: Numbers, sums: Integers) -> None:
        multiplier, bias = magnitude(numbers["multiplier"]), magnitude(numbers["bias"])
        if graph.long_multipliers and self.name not in graph.outputs:
            self.require("multipliers", numbers["multiplier"], 0, 2**31 - 1)
            self.require("sums", (sums + bias) * 2.0**self.shift)
        else:
            offsets = magnitude(numbers["position"]).max((0, 1)) if "position" in numbers else 0
            self.require(
                "sums", sums * np.maximum(multiplier, 1.0) + bias + (offsets << POSITION_SHIFT)
            )

    def requantize(self, graph: "IntegerGraph", numbers: Numbers, sums: Integers) -> Integers:
        """With a zero point of -128, saturating is the ReLU. An output is left in 32 bits."""
        multiplier, bias = numbers["multiplier"], numbers["bias"]
        if self.name in graph.outputs:
            return sums * multiplier + bias
        if graph.long_multipliers:
            return saturate(multiply_high(sums + bias << self.shift, multiplier) + self.zero_point)
        scaled = sums * multiplier + bias
        if "position" in numbers:
            scaled += numbers["position"].astype(np.int32) << POSITION_SHIFT
        return saturate(scaled >> AFFINE_SHIFT)

    def add_long(
        self, q: "Quantizer", numbers: Numbers, gain: Floats, bias: Floats, zero: int
    ) -> None:
        """Finish a node of an int8 file, whose output is `(sums + bias) * gain + zero`."""
        shift = min(max(math.frexp(gain.max())[1] + 1, 0), 30)
        numbers |= {"multiplier": int32(gain * 2 ** (32 - shift)), "bias": int32(bias)}
        q.add(self, numbers, q.stated(self.name), shift=shift, zero_point=zero)

    @property
    def scaling(self) -> Fields:
        return {"zero_point": self.zero_point, "shift": self.shift}
