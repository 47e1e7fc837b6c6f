"""What convolutions and dense layers share: int8 weights times a window of their input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    ROOM,
    Numbers,
    int8,
    int32,
    largest_sums,
)
from omniflex_edge.backends.c.linear import Linear
from omniflex_edge.backends.c.ops.base import VARIES, ArrayTypes, Masks, Values
from omniflex_edge.backends.c.ops.scaled import Scaled
from omniflex_edge.backends.c.paths import Dsp
from omniflex_edge.graph import Node, Quantized, Shape, Window, ops
from omniflex_edge.graph.quantization import real
from omniflex_edge.support.errors import InputError

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class Product(Scaled):
    window: Window = Window()

    def depth(self, graph: "IntegerGraph") -> int:
        return self.window.taps * (1 if self.CHANNELWISE else graph.input_of(self)[2])

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        shape = shapes[self.inputs[0]]
        if self.CHANNELWISE and shape[2] != self.channels:
            raise ValueError
        return self.window.output_shape(shape, self.channels)

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        types = super().array_types(graph) | {
            "weights": ("int8", (self.depth(graph), self.channels))
        }
        return types | (
            {"fill": ("int8", graph.input_of(self)[2:])} if any(self.window.padding) else {}
        )

    def blends(self, layout: "Layout", with_bias: bool = False) -> bool:
        """Whether two outputs can share a register, as `paths/dsp.c` describes."""
        path, numbers = layout.path, layout.numbers.get(self.name)
        return isinstance(path, Dsp) and (
            not numbers or path.can_blend(numbers["weights"], numbers["bias"] * with_bias)
        )

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.check_sums(graph, numbers, largest_sums(numbers["weights"]) + 1)

    def quantize(self, q: "Quantizer") -> None:
        origin, (scale, zero), numbers = q.origins[self.name][0], q.read(self), Numbers()
        if any(self.window.padding):
            fill = np.array(getattr(origin.op, "fill", ()) or (0.0,))
            numbers["fill"] = int8(np.repeat(fill, len(scale) // len(fill)) / scale + zero)
        if q.calibration is None:
            self._adopt(q, origin, numbers)
            return
        w, moments = q.network.weights_of(origin), q.calibration.moments[origin.name]
        kernel = self._as_weights(origin, w["kernel"].astype(np.float64))
        if self.CHANNELWISE:
            moments = moments.repeated(self.channels).scaled(1 / scale[:, None], zero[:, None])
        else:
            scale, zero = (np.resize(each, len(kernel))[:, None] for each in (scale, zero))
            moments = moments.ungrouped().scaled(1 / scale.T, zero.T)
        kernel = kernel * scale
        self.round(q, Linear(kernel, w["bias"] - (kernel * zero).sum(0), moments), numbers)

    def round(self, q: "Quantizer", layer: Linear, numbers: Numbers) -> None:
        scales = q.covering(self, layer.reach() * 2**AFFINE_SHIFT / ROOM)
        q.add(self, numbers | layer.to_int8(*scales).named(), scales)

    def _as_weights(self, origin: Node, kernel: np.ndarray) -> np.ndarray:
        if isinstance(origin.op, ops.DepthwiseConv) and not self.CHANNELWISE:
            kernel = kernel[:, :, None] * np.eye(kernel.shape[2], dtype=kernel.dtype)[:, :, None]
        return kernel.reshape(-1, self.channels)

    def _adopt(self, q: "Quantizer", origin: Node, numbers: Numbers) -> None:
        """Keep a file's weights. Multipliers are worked out in float32, as LiteRT's are."""
        stored = q.network.graph.weights_of(origin, q.network.arrays)
        kernel, held = stored["kernel"], q.network.quantization[origin.name]
        assert isinstance(kernel, Quantized)
        steps = np.broadcast_to(kernel.scale, kernel.shape).reshape(-1, self.channels)
        if (steps != steps[0]).any():
            raise InputError(f"the layer {origin.label} has several scales for one output")
        scale, zero = (each[0] for each in q.read(self))
        weights = self._as_weights(origin, kernel.integers.astype(np.int32))
        # Less its zero point, a uint8 weight can take 9 bits. Only such channels are rounded again.
        coarser = np.maximum(np.maximum(weights.max(0) / 127, weights.min(0) / -128), 1)
        step, weights = steps[0] * coarser, int8(weights / coarser)
        bias = np.round(real(stored["bias"]) / (step * scale)) - zero * weights.sum(0, int)
        gain = (np.float32(scale) * step.astype(np.float32) / np.float32(held.scale)).astype(float)
        # A dead channel often has a huge bias and a tiny multiplier. Its one value will do.
        reach = largest_sums(weights)
        low, high = (int8(gain * (bias + side * reach) + held.zero_point) for side in (-1, 1))
        dead = low == high
        numbers["weights"] = np.where(dead, np.int8(0), weights)
        bias = np.where(dead, 4.0 * low - 4 * held.zero_point, bias)
        self.add_long(q, numbers, np.where(dead, 0.25, gain), bias, held.zero_point)

    def fold_constants(
        self, graph: "IntegerGraph", numbers: Numbers, known: Values
    ) -> tuple[Numbers, ArrayLike]:
        given, weights = known[self.inputs[0]], numbers["weights"]
        given = np.where(given == numbers.get("fill", given), given, VARIES)
        if not self.CHANNELWISE:
            given = np.resize(given, len(weights))[:, None]
        sums = (weights * np.where(given == VARIES, 0, given).astype(np.int32)).sum(0)
        is_output = self.name in graph.outputs
        factor = 1 if graph.long_multipliers and not is_output else numbers["multiplier"]
        weights = np.where(given == VARIES, weights, np.int8(0))
        numbers = numbers | {"weights": weights, "bias": int32(numbers["bias"] + sums * factor)}
        if is_output or "position" in numbers:
            return numbers, VARIES
        low, high = self.requantize(graph, numbers, np.outer([-1, 1], largest_sums(weights)))
        return numbers, np.where(low == high, low.astype(int), VARIES)

    def mark_read(self, numbers: Numbers, read: Masks) -> None:
        if self.CHANNELWISE:
            super().mark_read(numbers, read)
        else:
            inputs, rows = read[self.inputs[0]], numbers["weights"][:, read[self.name]].any(1)
            inputs |= rows.reshape(-1, len(inputs)).any(0)

    def cut(self, numbers: Numbers, kept: Masks) -> Numbers:
        inputs, own = kept[self.inputs[0]], kept[self.name]
        cut = {
            part: array[..., inputs if part == "fill" else own] for part, array in numbers.items()
        }
        if not self.CHANNELWISE:
            cut["weights"] = cut["weights"][np.resize(inputs, len(cut["weights"]))]
        return cut
