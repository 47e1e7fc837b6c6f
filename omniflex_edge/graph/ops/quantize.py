"""A file's rounding to int8. A pass moves its scale onto the value that it rounds."""

from typing import Literal

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Arrays, Elementwise
from omniflex_edge.graph.quantization import Quantization


class Quantize(Elementwise):
    kind: Literal["quantize"] = "quantize"
    to: Quantization

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.to.real(self.to.round(inputs[0]))
