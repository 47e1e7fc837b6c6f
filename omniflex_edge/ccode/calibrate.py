"""Choosing a float model's integers from its calibration.

Every channel of every value has its own scale and zero point, which the layers that read it absorb.
"""

from typing import Any

import numpy as np

from omniflex_edge.ccode.arithmetic import (
    AFFINE_SHIFT,
    HEAD_SHIFT,
    MAX_NORMALIZED,
    POSITION_SHIFT,
    ZERO,
    Numbers,
    int8,
    int32,
    largest_features,
)
from omniflex_edge.ccode.assembly import (
    Assembly,
    activation_range,
    float_fill,
    float_kernel,
    repeats,
    selection,
)
from omniflex_edge.ccode.attention import ScoreFormat, pooled_coding, quantize_attention, token_unit
from omniflex_edge.ccode.integer import PRODUCTS, IntegerNode
from omniflex_edge.ccode.lower import Lowering
from omniflex_edge.ccode.observed import ROOM, TINY, Coding, Observed
from omniflex_edge.graph import IMAGE, Floats, ops
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.quantize.calibration import Calibration
from omniflex_edge.quantize.rounding import Moments
from omniflex_edge.support.errors import InputError


class Rounding:
    """`model`, before any pruning, and the `codings` of its values."""

    def __init__(self, spec: ModelSpec, calibration: Calibration) -> None:
        self._calibration, self._network = calibration, calibration.network
        self.lowering = Lowering(self._network.graph)
        self._graph, self._score_format = self.lowering.graph, ScoreFormat()
        self._quantize_all()
        while len(self._formats_used) > 1:  # a later attention layer needed more than an earlier
            self._quantize_all()
        logit_scale = float(self.codings[self._graph.nodes[-1].name].scale[0])
        self.model = self._assembly.model(spec, logit_scale)

    def _quantize_all(self) -> None:
        self._assembly, self._formats_used = Assembly(self.lowering), set[ScoreFormat]()
        channels = self._graph.input_shape[2]
        self.codings = {IMAGE: Coding(np.full(channels, 1 / 255), np.full(channels, float(ZERO)))}
        for node in self._graph.nodes:
            self._quantize(node)

    def _quantize(self, node: IntegerNode) -> None:
        if node.kind in PRODUCTS:
            self._product(node)
        elif node.kind == "add":
            self._add(node)
        elif node.kind == "rescale":
            self._rescale(node)
        elif node.kind == "head":
            self._head(node)
        elif node.kind == "attention":
            self._attention(node)
        elif node.kind == "select":
            index, (scale, zero) = repeats(self.lowering, node), self.read(node)
            self._finish(node, selection(index), Coding(scale[index], zero[index]))
        elif node.kind in ("sum", "contrast"):
            (scale, zero), unit = self.read(node), 2**node.shift / self._graph.positions(node)
            scale, zero = scale * unit, (zero - ZERO) / unit
            if node.kind == "contrast":
                scale, zero = np.tile(scale, 2), np.concatenate([zero, 0 * zero])
            self._finish(node, {}, Coding(scale, zero))
        else:
            self._finish(node, {}, self.read(node))

    def read(self, node: IntegerNode) -> Coding:
        """The coding of a node's first input, or of its parts end to end."""
        if node.inputs:
            return self.codings[node.inputs[0]]
        parts = [np.array(self.codings[n])[:, at : at + size] for n, at, size in node.parts]
        return Coding(*np.hstack(parts))

    def _product(self, node: IntegerNode) -> None:
        origin, *position = self.lowering.origins[node.name]
        kernel, bias = float_kernel(self._network, origin, node)
        scale, zero = self.read(node)
        numbers = Numbers()
        if any(node.window.padding):
            numbers["fill"] = int8(float_fill(origin, len(scale)) / scale + zero)
        moments = self._calibration.moments[origin.name]
        if node.kind == "depthwise":
            moments = Moments(*(_repeated(each, node.channels) for each in moments))
            moments = moments.scaled(1 / scale[:, None], zero[:, None])
        else:
            if len(moments.mean) > 1:  # A depthwise kernel, spread out as a plain one.
                moments = Moments(moments.mean.T.reshape(1, -1), None)
            scale, zero = (np.resize(each, len(kernel))[:, None] for each in (scale, zero))
            moments = moments.scaled(1 / scale.T, zero.T)
        kernel = kernel * scale
        offsets = self._network.weights_of(position[0])["bias"] if position else None
        layer = Observed(kernel, bias - (kernel * zero).sum(0), moments)
        if node is self._graph.nodes[-1]:
            coding = _logit_coding(layer.reach().max() / ROOM, node.channels)
            self._finish(node, layer.round(coding.scale).named(), coding)
            return
        largest = 0 if offsets is None else np.abs(offsets).max((0, 1))
        finest = np.maximum(
            (layer.reach() + largest) * 2**AFFINE_SHIFT / ROOM,
            largest * 2 ** (AFFINE_SHIFT - POSITION_SHIFT) / 32767,
        )
        coding = self._covering(node, finest)
        if offsets is not None:
            steps = offsets / coding.scale * 2 ** (AFFINE_SHIFT - POSITION_SHIFT)
            numbers["position"] = np.round(steps).astype(np.int16)
        self._finish(node, numbers | layer.to_int8(coding).named(), coding)

    def _add(self, node: IntegerNode) -> None:
        (origin,) = self.lowering.origins[node.name]
        first, numbers = self.read(node), Numbers()
        if node.position:
            offsets = self._network.weights_of(origin)["bias"]
            second = Coding(np.abs(offsets).max((0, 1)) / 127 + TINY, 0 * first.zero)
            numbers["position"] = int8(offsets / second.scale)
        else:
            second = self.codings[node.inputs[1]]
        sign = -1 if isinstance(origin.op, ops.Contrast) else 1
        gains, zeros = np.stack([first.scale, sign * second.scale]), [first.zero, second.zero]
        bias = -(gains * zeros).sum(0)
        reach = 128 * np.abs(gains).sum(0) + np.abs(bias)
        coding = self._covering(node, reach * 2**AFFINE_SHIFT / ROOM)
        multiplier = numbers["multiplier"] = int32(gains / coding.scale * 2**AFFINE_SHIFT)
        numbers["bias"] = int32((coding.zero + 0.5) * 2**AFFINE_SHIFT - (multiplier * zeros).sum(0))
        self._finish(node.model_copy(update={"shift": AFFINE_SHIFT}), numbers, coding)

    def _attention(self, node: IntegerNode) -> None:
        (origin,) = self.lowering.origins[node.name]
        codings = [self.codings[name] for name in node.inputs]
        node, numbers = quantize_attention(
            node, origin, self._calibration, codings, self._score_format
        )
        self._score_format = ScoreFormat(node.wide_queries, int(numbers["score_shift"]))
        self._formats_used.add(self._score_format)
        if not node.gives_map:
            self._finish(node, numbers, pooled_coding(self._graph.positions(node), node.channels))
            return
        unit = token_unit(node.channels)
        finest = np.full(node.channels, 2 * MAX_NORMALIZED * unit * 2**AFFINE_SHIFT / ROOM)
        coding = self._covering(node, finest)
        numbers["map_multiplier"] = int32(unit / coding.scale * 2**AFFINE_SHIFT)
        numbers["map_bias"] = int32((coding.zero + 0.5) * 2**AFFINE_SHIFT)
        self._finish(node, numbers, coding)

    def _rescale(self, node: IntegerNode) -> None:
        scale, zero = self.read(node)
        reach = (largest_features(self._graph, node) + np.abs(zero)) * scale
        if node is self._graph.nodes[-1]:
            coding = _logit_coding(reach.max() / ROOM, node.channels)
            multiplier, offset = np.floor(scale / coding.scale), 0 * zero
        else:
            coding = self._covering(node, reach * 2**AFFINE_SHIFT / ROOM)
            multiplier = np.maximum(np.floor(scale / coding.scale * 2**AFFINE_SHIFT), 1)
            coding = coding._replace(scale=scale / multiplier * 2**AFFINE_SHIFT)
            offset = (coding.zero + 0.5) * 2**AFFINE_SHIFT
        numbers = {"multiplier": int32(multiplier), "bias": int32(offset - zero * multiplier)}
        self._finish(node, numbers, coding)

    def _head(self, node: IntegerNode) -> None:
        kernel, bias = float_kernel(self._network, self.lowering.origins[node.name][0], node)
        scale, zero = self.read(node)
        kernel = kernel * scale[:, None]
        reach = (largest_features(self._graph, node) + np.abs(zero)) @ np.abs(kernel) + np.abs(bias)
        finest = max(np.abs(kernel).max() * 2**HEAD_SHIFT / 32767, reach.max() / ROOM)
        coding = _logit_coding(finest, node.channels)
        weights = np.round(kernel / coding.scale * 2**HEAD_SHIFT).astype(np.int16)
        bias = bias / coding.scale - zero @ weights / 2**HEAD_SHIFT
        self._finish(node, {"weights": weights, "bias": int32(bias)}, coding)

    def _covering(self, node: IntegerNode, finest: Floats) -> Coding:
        """The int8 coding of a node's value."""
        (low, high), (least, _) = self._calibration.range(node.name), self._range(node)
        scale = np.maximum((high - low) / 255, finest + TINY)
        if least == 0:
            return Coding(scale, np.full_like(scale, ZERO))
        return Coding(scale, np.clip(np.round(-0.5 - (low + high) / 2 / scale), -128, 127))

    def _range(self, node: IntegerNode) -> tuple[float, float]:
        origins = self.lowering.origins.get(node.name)
        return activation_range(origins[-1]) if origins else (-np.inf, np.inf)

    def _finish(self, node: IntegerNode, numbers: Numbers, coding: Coding) -> None:
        self.codings[node.name] = coding
        # Saturation is a ReLU6 too, unless the sums' bound made the scale coarser than that.
        self._assembly.add(node, numbers, (-128, self._range(node)[1] / coding.scale + coding.zero))


def _repeated(array: Any, count: int) -> Any:
    return None if array is None else np.repeat(array, count // len(array), axis=0)


def _logit_coding(finest: float, classes: int) -> Coding:
    if not finest < 1e36:
        raise InputError("the model's weights are too large for its logits to fit a float")
    return Coding(np.full(classes, float(np.float32(max(finest, TINY)))), np.zeros(classes))
