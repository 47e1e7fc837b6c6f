"""How a classifier's `.tflite` file takes an image's bytes, and what its output means."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph import Floats, softmax
from omniflex_edge.tflite.read import Subgraph, Tensor

Meaning = Literal["probabilities", "sigmoids", "logits"]
_MEANINGS: dict[str, Meaning] = {"SOFTMAX": "probabilities", "LOGISTIC": "sigmoids"}
_KEEP_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")
SIGMOID_MARGIN = 1 / 512
"""How near to 0 or 1 a sigmoid is taken to come: half of an int8 step."""


@dataclass(frozen=True)
class Ends:
    input: Tensor
    gain: float
    offset: float
    """The input holds `byte * gain + offset`. A byte is the first int8 tensor's value plus 128."""
    output: Tensor
    meaning: Meaning

    @classmethod
    def of(cls, graph: Subgraph) -> "Ends":
        source, output = graph.inputs[0], graph.outputs[0]
        gain, offset = 1.0, -128.0 if source.dtype == "int8" else 0.0
        if source.dtype == "float32":
            gain = 1 / 255
            if first := next((op.output for op in graph.operators if op.name == "QUANTIZE"), None):
                gain = float(first.scales[0])
                offset = -(128 + first.zero_point) * gain
        last = next((op.name for op in graph.operators[::-1] if op.name not in _KEEP_VALUES), "")
        return cls(source, gain, offset, output, _MEANINGS.get(last, "logits"))

    @property
    def output_scale(self) -> float:
        return float(self.output.scales[0]) if len(self.output.scales) else 1.0

    def feed(self, images: Floats) -> NDArray:
        """The input tensor for one image in [0, 1]."""
        values = images * 255 * self.gain + self.offset
        whole = values if self.input.dtype == "float32" else np.round(images * 255) + self.offset
        return whole.astype(self.input.dtype).reshape(self.input.shape)

    def probabilities(self, stored: NDArray) -> Floats:
        """From the output tensor of one image. A lone output is the second of two classes."""
        values = (stored.reshape(1, -1).astype(np.float32) - self.output.zero_point) * np.float32(
            self.output_scale
        )
        if self.meaning == "probabilities":
            return values
        if self.meaning == "sigmoids":
            values = np.clip(values, SIGMOID_MARGIN, 1 - SIGMOID_MARGIN)
            values = np.log(values / (1 - values))
        return softmax(values if values.size > 1 else np.pad(values, ((0, 0), (1, 0))))
