"""ONNX's two quantized forms. Integers are translated as the real values that they stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from omniflex_edge.graph import Quantization, Quantized, Shape
from omniflex_edge.importers.onnx.layers import Settings
from omniflex_edge.importers.onnx.oracle import Stored
from omniflex_edge.importers.onnx.translate import OnnxTranslation
from omniflex_edge.importers.translation import Tensor

_QLINEAR = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul", "QGemm": "Gemm"} | {
    f"QLinear{name}": name
    for name in (
        "Add",
        "Mul",
        "Sigmoid",
        "LeakyRelu",
        "Softmax",
        "Concat",
        "AveragePool",
        "GlobalAveragePool",
    )
}
"""Each takes (integers, scale, zero point) for every operand, then the last two for its result."""


class QuantizedTranslation(OnnxTranslation):
    def __init__(self, inputs: Mapping[str, Shape], opset: int, batch: int) -> None:
        super().__init__(inputs, opset, batch)
        self.rounded: dict[str, str] = {}
        """The file's tensor for each node that rounds."""

    def knows(self, node: onnx.NodeProto) -> bool:
        return node.op_type in (*_QLINEAR, "QuantizeLinear", "DequantizeLinear") or super().knows(
            node
        )

    def node(self, node: onnx.NodeProto, inputs: list[Any], s: Settings) -> list[Tensor]:
        if s.get("block_size") or s.get("channels_last"):
            raise ValueError("in blocks, or with its channels last")
        if node.op_type == "QuantizeLinear":
            return [self._round(node.output[0], s.get("axis", 1), *inputs)]
        if node.op_type == "DequantizeLinear":
            return [self._real(node.input[0], s.get("axis", 1), *inputs)]
        if node.op_type in _QLINEAR:
            return [self._qlinear(node, inputs, s)]
        found, kind = super().node(node, inputs, s), self.stored.get(next(iter(node.input), ""))
        if kind and kind.scale != 1 and node.op_type != "Shape":
            self.stored |= dict.fromkeys(node.output, kind)  # Pooling and moves keep the integers.
            if node.op_type == "Resize" and s.get("mode", "nearest") != "nearest":
                found = [self.computed(self.quantize(found[0], _quantization(kind)))]
                self.rounded[self.computed(found[0])] = node.output[0]
        return found

    def _qlinear(self, node: onnx.NodeProto, inputs: list[Any], s: Settings) -> Tensor:
        kind, named = _QLINEAR[node.op_type], list(zip(node.input, inputs, strict=True))
        if kind == "Concat":
            named = named[2:] + named[:2]
        bias = (
            named.pop(8 if kind == "Conv" else 6)[1]
            if len(named) == 9 or (kind == "Gemm" and named[6:])
            else None
        )
        axis = 0 if kind == "Conv" or s.get("transB") else -1
        operands = [
            self._real(named[at][0], axis, *(x for _, x in named[at : at + 3]))
            for at in range(0, len(named) - 2, 3)
        ]
        if bias is not None:
            operands.append(Quantized(bias, np.float64(inputs[1]) * np.ravel(inputs[4])))
        y: Any = self.operator(kind, operands, s)
        return (
            self._round(node.output[0], 1, y, *(x for _, x in named[-2:])) if len(named) % 3 else y
        )

    def _round(
        self, name: str, axis: int, x: Tensor, scale: Tensor, zero: Tensor | None = None
    ) -> Tensor:
        zeros = np.zeros((), np.uint8) if zero is None else self.constant(zero)
        if not isinstance(x, str):
            steps = np.round(self.constant(x) / _along(self.constant(scale), axis, x)) + _along(
                zeros, axis, x
            )
            return steps.clip(np.iinfo(zeros.dtype).min, np.iinfo(zeros.dtype).max).astype(
                zeros.dtype
            )
        self.stored[name] = _stored(self.constant(scale), zeros)
        rounded = self.computed(self.quantize(x, _quantization(self.stored[name])))
        self.rounded[rounded] = name
        return rounded

    def _real(
        self, name: str, axis: int, x: Tensor, scale: Tensor, zero: Tensor | None = None
    ) -> Tensor:
        zeros = (
            np.zeros((), getattr(self.stored.get(name), "dtype", np.int8))
            if zero is None
            else self.constant(zero)
        )
        if not isinstance(x, str):
            return Quantized.of(
                self.constant(x), *(_along(each, axis, x) for each in (self.constant(scale), zeros))
            )
        if name in self.rounded.values() or self.stored.get(name, Stored(zeros.dtype)).scale != 1:
            return x
        self.stored[name] = _stored(self.constant(scale), zeros)  # The model's input is integers.
        return self.quantize(x, _quantization(self.stored[name]))


def _along(values: np.ndarray, axis: int, x: Any) -> np.ndarray:
    lengths = [-1 if at == axis % len(x.shape) else 1 for at in range(len(x.shape))]
    return values.reshape(lengths) if values.size > 1 else values.reshape([1] * len(x.shape))


def _stored(scale: np.ndarray, zero: np.ndarray) -> Stored:
    if zero.dtype not in (np.int8, np.uint8):
        raise ValueError(f"on {zero.dtype.name} values")
    if scale.size != 1 or not 0 < scale.item() < np.inf:
        raise ValueError("without one valid scale for a computed value")
    return Stored(zero.dtype, scale.item(), int(zero.item()))


def _quantization(kind: Stored) -> Quantization:
    """A uint8 value is the int8 one whose integers are 128 lower."""
    return Quantization(kind.scale, kind.zero_point - 128 * (kind.dtype == np.uint8))
