"""Choosing a float model's integers on training images.

Layers are quantized in order, each on the integer outputs of those before it. Every channel of
every value has its own scale and zero point, which the layers that read it absorb.
"""

import math
from collections.abc import Iterator

import numpy as np

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.arithmetic import (
    AFFINE_SHIFT,
    HEAD_SHIFT,
    MAX_NORMALIZED,
    POSITION_SHIFT,
    ZERO,
    Integers,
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
from omniflex_edge.ccode.integer import PRODUCTS, READ_FEATURES, IntegerNode
from omniflex_edge.ccode.lower import Lowering
from omniflex_edge.ccode.observed import ROOM, TINY, Coding, Observed
from omniflex_edge.datasets.base import Pixels, Split
from omniflex_edge.graph import IMAGE, Floats, ops
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError

MAX_IMAGES = 512
_MIN_IMAGES = 32
_WORK = 8e9  # in MACs; large models have many positions to learn from, so need fewer images
_MACS_PER_OUTPUT = 100  # what NumPy spends on an output, beside its product
_ROWS_FOR_MOMENTS = 2**14
_DIM = 200  # a brightest pixel below this leaves real scenes much room to be brighter


class Calibration:
    """`model`, before any pruning, and the `codings` of its values."""

    def __init__(self, weights: Weights, training: Split) -> None:
        self._network = weights.folded
        self.lowering = Lowering(self._network.graph)
        self._graph, self._score_format = self.lowering.graph, ScoreFormat()
        pixels = self._images(training)
        reference.check_images(weights.spec, pixels)
        self._quantize_all(pixels)
        while len(self._formats_used) > 1:  # a later attention layer needed more than an earlier
            self._quantize_all(pixels)
        logit_scale = float(self.codings[self._graph.nodes[-1].name].scale[0])
        self.model = self._assembly.model(weights.spec, logit_scale)

    def _quantize_all(self, pixels: Pixels) -> None:
        self._assembly, self._formats_used = Assembly(self.lowering), set[ScoreFormat]()
        channels, self._count = pixels.shape[3], len(pixels)
        self.codings = {IMAGE: Coding(np.full(channels, 1 / 255), np.full(channels, float(ZERO)))}
        self._values = {IMAGE: reference.activations(pixels)}
        last_reader = {name: node for node in self._graph.nodes for name in node.sources}
        for node in self._graph.nodes:
            self._quantize(node)
            for name in node.sources:
                if last_reader[name] is node:
                    self._values.pop(name, None)

    def _images(self, training: Split) -> Pixels:
        graph = self._graph
        work = sum(
            math.prod(graph.shapes[node.name]) * (graph.depth(node) + _MACS_PER_OUTPUT)
            for node in graph.nodes
        )
        pixels = training.shuffled(int(np.clip(_WORK / work, _MIN_IMAGES, MAX_IMAGES))).pixels()
        brightest = np.quantile(pixels, 0.999, method="higher")
        if 0 < brightest < _DIM:
            some = pixels[: -(-len(pixels) // 4)]
            gains = np.linspace(255 / brightest, 1, len(some), endpoint=False)[:, None, None, None]
            pixels = np.concatenate([pixels, np.minimum(some * gains, 255).astype(np.uint8)])
        return pixels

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
        if node.kind != "depthwise":
            scale, zero = (np.resize(each, len(kernel))[:, None] for each in (scale, zero))
        kernel = kernel * scale
        offsets = self._network.weights_of(position[0])["bias"] if position else None
        rows = self._count * math.prod(self._graph.shapes[node.name][:2])
        layer = Observed.of(
            kernel,
            bias - (kernel * zero).sum(0),
            self._rows(node, numbers),
            0 if offsets is None else offsets,
            max(rows // max(_ROWS_FOR_MOMENTS, 8 * len(kernel)), 1),
        )
        if node is self._graph.nodes[-1]:
            coding = _logit_coding(layer.reach().max() / ROOM, node.channels)
            self._finish(node, layer.round(coding.scale).named(), coding)
            return
        largest = 0 if offsets is None else np.abs(offsets).max((0, 1))
        finest = np.maximum(
            (layer.reach() + largest) * 2**AFFINE_SHIFT / ROOM,
            largest * 2 ** (AFFINE_SHIFT - POSITION_SHIFT) / 32767,
        )
        coding = self._covering(node, layer.low, layer.high, finest)
        if offsets is not None:
            steps = offsets / coding.scale * 2 ** (AFFINE_SHIFT - POSITION_SHIFT)
            numbers["position"] = np.round(steps).astype(np.int16)
        self._finish(node, numbers | layer.to_int8(coding).named(), coding)

    def _rows(self, node: IntegerNode, numbers: Numbers) -> Iterator[Integers]:
        x = self._values[node.inputs[0]]
        for batch in reference.batches(len(x), x[0].size * node.window.taps):
            patches = reference.patches(node, x[batch], numbers)
            if node.kind == "depthwise":
                yield patches.reshape(-1, node.window.taps, node.channels)
            else:
                yield patches.reshape(-1, patches.shape[3])

    def _add(self, node: IntegerNode) -> None:
        (origin,) = self.lowering.origins[node.name]
        x, first, numbers = self._values[node.inputs[0]], self.read(node), Numbers()
        if node.position:
            offsets = self._network.weights_of(origin)["bias"]
            second = Coding(np.abs(offsets).max((0, 1)) / 127 + TINY, 0 * first.zero)
            numbers["position"] = int8(offsets / second.scale)
            other: Integers = np.broadcast_to(numbers["position"], x.shape)
        else:
            other, second = self._values[node.inputs[1]], self.codings[node.inputs[1]]
        sign = -1 if isinstance(origin.op, ops.Contrast) else 1
        gains, zeros = np.stack([first.scale, sign * second.scale]), [first.zero, second.zero]
        bias = -(gains * zeros).sum(0)
        low, high = np.zeros_like(bias), np.zeros_like(bias)
        for batch in reference.batches(len(x), x[0].size):
            sums = (x[batch] * gains[0] + other[batch] * gains[1] + bias).reshape(-1, len(bias))
            low, high = np.minimum(low, sums.min(0)), np.maximum(high, sums.max(0))
        reach = 128 * np.abs(gains).sum(0) + np.abs(bias)
        coding = self._covering(node, low, high, reach * 2**AFFINE_SHIFT / ROOM)
        multiplier = numbers["multiplier"] = int32(gains / coding.scale * 2**AFFINE_SHIFT)
        numbers["bias"] = int32((coding.zero + 0.5) * 2**AFFINE_SHIFT - (multiplier * zeros).sum(0))
        self._finish(node.model_copy(update={"shift": AFFINE_SHIFT}), numbers, coding)

    def _attention(self, node: IntegerNode) -> None:
        w = self._network.weights_of(self.lowering.origins[node.name][0])
        node, numbers = quantize_attention(node, w, self._values, self.codings, self._score_format)
        self._score_format = ScoreFormat(node.wide_queries, int(numbers["score_shift"]))
        self._formats_used.add(self._score_format)
        if not node.gives_map:
            self._finish(node, numbers, pooled_coding(self._graph.positions(node), node.channels))
            return
        tokens, unit = reference.normalized(node, numbers, self._values), token_unit(node.channels)
        low, high = tokens.min((0, 1, 2)) * unit, tokens.max((0, 1, 2)) * unit
        finest = np.full(node.channels, 2 * MAX_NORMALIZED * unit * 2**AFFINE_SHIFT / ROOM)
        coding = self._covering(node, low, high, finest)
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
            found = (reference.read(node, self._values)[:, 0, 0] - zero) * scale
            coding = self._covering(
                node, found.min(0), found.max(0), reach * 2**AFFINE_SHIFT / ROOM
            )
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

    def _covering(self, node: IntegerNode, low: Floats, high: Floats, finest: Floats) -> Coding:
        """The int8 coding of outputs that had these extremes before their activation."""
        least, most = self._range(node)
        low, high = np.clip(low, least, 0), np.clip(high, 0, most)
        scale = np.maximum((high - low) / 255, finest + TINY)
        if least == 0:
            return Coding(scale, np.full_like(scale, ZERO))
        return Coding(scale, np.clip(np.round(-0.5 - (low + high) / 2 / scale), -128, 127))

    def _range(self, node: IntegerNode) -> tuple[float, float]:
        origins = self.lowering.origins.get(node.name)
        return activation_range(origins[-1]) if origins else (-np.inf, np.inf)

    def _finish(self, node: IntegerNode, numbers: Numbers, coding: Coding) -> None:
        """Keep a node, and run it on the calibration images if a later one must see them."""
        self.codings[node.name] = coding
        # Saturation is a ReLU6 too, unless the sums' bound made the scale coarser than that.
        added = self._assembly.add(
            node, numbers, (-128, self._range(node)[1] / coding.scale + coding.zero)
        )
        readers = [each for each in self._graph.nodes if node.name in each.sources]
        if all(r is self._graph.nodes[-1] and r.kind in READ_FEATURES for r in readers):
            return
        size = max(self._values[name][0].size for name in node.sources) * node.window.taps
        found = []
        for batch in reference.batches(self._count, size):
            values = {name: self._values[name][batch] for name in node.sources}
            for each, own in added:
                values[each.name] = reference.compute(self._graph, each, own, values)
            found.append(values[node.name])
        self._values[node.name] = np.concatenate(found)


def _logit_coding(finest: float, classes: int) -> Coding:
    if not finest < 1e36:
        raise InputError("the model's weights are too large for its logits to fit a float")
    return Coding(np.full(classes, float(np.float32(max(finest, TINY)))), np.zeros(classes))
