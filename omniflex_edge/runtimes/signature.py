"""How a classifier's `.tflite` file takes an image's bytes, and what its output means."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph import Floats, softmax

Meaning = Literal["probabilities", "sigmoids", "logits"]
_MEANINGS: dict[str, Meaning] = {"SOFTMAX": "probabilities", "LOGISTIC": "sigmoids"}
_KEEP_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")
SIGMOID_MARGIN = 1 / 512
"""How near to 0 or 1 a sigmoid is taken to come: half of an int8 step."""


@dataclass(frozen=True)
class TensorDetails:
    """An input or output tensor. A float one has a scale of 1."""

    index: int
    dtype: str
    shape: tuple[int, ...]
    scale: float
    zero_point: int

    @classmethod
    def of(cls, details: dict[str, Any]) -> "TensorDetails":
        scale, zero_point = details["quantization"]
        dtype, shape = np.dtype(details["dtype"]).name, tuple(details["shape"].tolist())
        return cls(int(details["index"]), dtype, shape, scale or 1.0, zero_point)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ClassifierSignature:
    input: TensorDetails
    gain: float
    offset: float
    """The input holds `byte * gain + offset`. A byte is the first int8 tensor's value plus 128."""
    output: TensorDetails
    meaning: Meaning

    @classmethod
    def of(cls, interpreter: Any) -> "ClassifierSignature":
        """Asks the interpreter, as an install with only tflite-runtime cannot parse the file."""
        source = TensorDetails.of(interpreter.get_input_details()[0])
        output = TensorDetails.of(interpreter.get_output_details()[0])
        operators = [op for op in interpreter._get_ops_details() if op["op_name"] != "DELEGATE"]
        gain, offset = 1.0, -128.0 if source.dtype == "int8" else 0.0
        if source.dtype == "float32":
            gain = 1 / 255
            if quantized := [op["outputs"][0] for op in operators if op["op_name"] == "QUANTIZE"]:
                tensors = {item["index"]: item for item in interpreter.get_tensor_details()}
                first = TensorDetails.of(tensors[quantized[0]])
                gain, offset = first.scale, -(128 + first.zero_point) * first.scale
        names = (op["op_name"] for op in operators[::-1])
        last = next((name for name in names if name not in _KEEP_VALUES), "")
        return cls(source, gain, offset, output, _MEANINGS.get(last, "logits"))

    @property
    def output_scale(self) -> float:
        return self.output.scale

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
