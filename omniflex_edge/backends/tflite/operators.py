"""TFLite's integer operators on calibrated scales: the pieces that the lowerings are made of.

A tensor that has a counterpart in `calibration.activations` carries its name. docs/int8.md gives
the reasons for the detours here.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.backends.tflite.write import TensorHandle, Writer
from omniflex_edge.graph import Floats, Quantization

PROBABILITIES = Quantization(1 / 256, -128)

# On longer rows, an int8 softmax's steps of 1/256 are too coarse, and from 512 it overflows.
_MAX_PLAIN_SOFTMAX = 128
_MAX_CONCATENATION = 10  # TFLite Micro's limit
_HEADROOM = 2  # for int16, which has precision to spare
_MAX_RESCALING = 128  # XNNPACK refuses an operator whose output is 256 times finer than its input


class Operators:
    def __init__(self, calibration: TfliteCalibration) -> None:
        self.calibration, self.writer = calibration, Writer()
        self.apply = self.writer.apply
        self._views: dict[tuple[object, ...], TensorHandle] = {}

    def span(self, name: str, bits: int) -> tuple[float, float]:
        low, high = self.calibration.ranges[name]
        return (low * _HEADROOM, high * _HEADROOM) if bits == 16 else (low, high)

    def quant(self, name: str, bits: int, step: float = 0.0) -> Quantization:
        """For the value `name`, computed from terms that count in `step`."""
        quant = Quantization.covering(*self.span(name, bits), bits=bits)
        least = float(np.float32(step / _MAX_RESCALING))
        return quant if quant.scale >= least else Quantization(least, quant.zero_point, bits=bits)

    def constant(self, values: Floats, bits: int) -> int:
        quant = Quantization.covering(float(values.min()), float(values.max()), bits=bits)
        return self.writer.constant(quant.round(values), [quant.scale], quant.zero_point)

    def parameters(
        self, name: str, x: TensorHandle, shape: Sequence[int], depthwise: bool = False
    ) -> list[int]:
        """The kernel, in `shape`, and the bias of the layer that gives `name` from `x`."""
        layer = self.calibration.layers[name]
        scales = np.float32(x.quant.scale) * layer.scales
        limit = 2 ** (30 if x.quant.bits == 8 else 45)
        bias = np.clip(np.round(layer.bias / scales.astype(np.float64)), -limit, limit)
        kernel = (layer.kernel.T if depthwise else layer.kernel).reshape(shape)
        return [
            self.writer.constant(kernel, [*layer.scales], axis=3 if depthwise else 0),
            self.writer.constant(bias.astype(f"int{4 * x.quant.bits}"), [*scales]),
        ]

    def product_step(self, name: str, x: TensorHandle) -> float:
        return x.quant.scale * float(self.calibration.layers[name].scales.max())

    def dense(self, x: TensorHandle, name: str, span: str = "", **options: object) -> TensorHandle:
        """`span` names the range of the result, if that is not its own."""
        kernel = self.calibration.layers[name].kernel
        quant = self.quant(span or name, x.quant.bits, self.product_step(name, x))
        inputs: list[TensorHandle | int] = [x, *self.parameters(name, x, kernel.shape)]
        shape = (*x.shape[:-1], len(kernel))
        return self.apply(
            "FULLY_CONNECTED", inputs, shape, quant, name, keepNumDims=True, **options
        )

    def matmul(self, left: TensorHandle, right: TensorHandle, name: str) -> TensorHandle:
        shape = (*left.shape[:2], right.shape[1])
        quant = self.quant(name, left.quant.bits, left.quant.scale * right.quant.scale)
        return self.apply("BATCH_MATMUL", [left, right], shape, quant, name, adjY=True)

    def binary(
        self,
        operator: str,
        left: TensorHandle,
        right: TensorHandle | int | float,
        quant: Quantization,
        name: str = "",
        **options: object,
    ) -> TensorHandle:
        """`right` is a tensor, a constant's index or a real number."""
        if isinstance(right, float):
            right = self.constant(np.full((1,), right), left.quant.bits)
        if operator != "MUL":
            options["potScaleInt16"] = False
        shape = np.broadcast_shapes(left.shape, getattr(right, "shape", ()))
        return self.apply(operator, [left, right], shape, quant, name, **options)

    def softmax(self, x: TensorHandle, name: str, quant: Quantization | None) -> TensorHandle:
        """TFLite fixes a softmax's output scale. An int16 one is moved to `quant`, if given."""
        if x.quant.bits == 8 and x.shape[-1] <= _MAX_PLAIN_SOFTMAX:
            return self.apply("SOFTMAX", [x], x.shape, PROBABILITIES, name, beta=1.0)
        if x.quant.bits == 8:
            # Softmax ignores the zero point. From int16 it is a table, and ten times faster.
            x = self.apply("CAST", [x], x.shape, Quantization(x.quant.scale, bits=16))
        fixed = Quantization(1 / 32768, bits=16)
        wide = self.apply("SOFTMAX", [x], x.shape, fixed, "" if quant else name, beta=1.0)
        return self.quantize(wide, quant, name) if quant else wide

    def quantize(self, x: TensorHandle, quant: Quantization, name: str = "") -> TensorHandle:
        return x if x.quant == quant else self.apply("QUANTIZE", [x], x.shape, quant, name)

    def widen(self, x: TensorHandle, quant: Quantization | None = None) -> TensorHandle:
        """An int8 tensor in int16: on `quant`, or else without rounding."""
        # tflite-runtime cannot QUANTIZE int8 to int16. CAST keeps integers, not the zero point.
        cast = self.apply("CAST", [x], x.shape, Quantization(x.quant.scale, bits=16))
        offset = -x.quant.zero_point * x.quant.scale or x.quant.scale * 1e-3
        return self.binary("ADD", cast, offset, quant or Quantization(x.quant.scale / 128, bits=16))

    def view(self, x: TensorHandle, shape: tuple[int, ...], bits: int = 0) -> TensorHandle:
        """The same values in another shape, and widened to `bits`. Each view is made once."""
        key = (x.index, shape, bits)
        if key not in self._views:
            if shape != x.shape:
                x = self.apply("RESHAPE", [x, shape], shape, x.quant)
            self._views[key] = self.widen(x) if bits > x.quant.bits else x
        return self._views[key]

    def concatenate(self, parts: list[TensorHandle], name: str = "", axis: int = 1) -> TensorHandle:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MAX_CONCATENATION:
            starts = range(0, len(parts), _MAX_CONCATENATION)
            groups = [self.concatenate(parts[i : i + starts.step], axis=axis) for i in starts]
            return self.concatenate(groups, name, axis)
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.apply("CONCATENATION", parts, shape, parts[0].quant, name, axis=axis)

    def pad(
        self, x: TensorHandle, widths: ArrayLike, value: ArrayLike, name: str = ""
    ) -> TensorHandle:
        """`widths` are those of a map's first axes."""
        sides = np.pad(np.ravel(widths), (2, 6 - np.size(widths))).astype(np.int32).reshape(4, 2)
        fill = self.writer.constant(
            x.quant.round(np.ravel(value)), [x.quant.scale], x.quant.zero_point
        )
        shape = (sides.sum(1) + x.shape).tolist()
        return self.apply("PADV2", [x, self.writer.constant(sides), fill], shape, x.quant, name)
