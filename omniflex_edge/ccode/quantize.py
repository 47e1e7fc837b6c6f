"""From a folded model to integers: choose every scale on training images, then round.

Layers are quantized in order, each on the integer outputs of those before it. Every channel of
every activation has its own scale, which the next layer's weights absorb.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.model import (
    AFFINE_SHIFT,
    CONTEXT_STEPS,
    EXP_STEP,
    HEAD_SHIFT,
    MAX_CONTEXT,
    NORM_BITS,
    POSITION_SHIFT,
    RESIDUAL_SHIFT,
    ZERO,
    Affine,
    Integers,
    QuantizedModel,
    graph_shift,
    max_sharpness,
    token_bits,
)
from omniflex_edge.datasets.base import Split
from omniflex_edge.graph.rounding import Moments, round_layer
from omniflex_edge.models.fold import Attention, FoldedModel
from omniflex_edge.models.spec import LAYER_NORM_EPSILON, ModelSpec
from omniflex_edge.models.weights import Floats
from omniflex_edge.support.errors import InputError

MAX_CALIBRATION_IMAGES = 512
_CALIBRATION_MACS = 4e9  # large stems have many positions to learn from, so need fewer images
_QUERIES_PER_IMAGE = 16
_TINY = 1e-12
_ROOM = 0.8 * 2**31  # what the float weights may reach; rounding them adds a little


@dataclass(frozen=True)
class _Layer:
    """A float layer that takes integer inputs, and what it did on the calibration images."""

    kernel: Floats
    bias: Floats
    moments: Moments
    low: Floats
    high: Floats

    @classmethod
    def observe(
        cls, kernel: Floats, bias: Floats, inputs: Iterable[Integers], offset: Floats | float = 0
    ) -> "_Layer":
        moments, low, high = Moments(len(kernel)), np.zeros_like(bias), np.zeros_like(bias)
        for batch in inputs:
            rows = batch.astype(np.float64)
            moments.add(rows)
            outputs = rows @ kernel + bias + offset
            low, high = np.minimum(low, outputs.min(0)), np.maximum(high, outputs.max(0))
        return cls(kernel, bias, moments, low, high)

    def reach(self, largest_input: int = 128) -> Floats:
        """The most that any input could make of each output."""
        return np.abs(self.kernel).sum(0) * largest_input + np.abs(self.bias)

    def round(self, unit: Floats | float, offset: float = 0, shift: int = 0) -> Affine:
        """Integers such that `(x @ weights >> shift) * multiplier + bias` counts in `unit`."""
        step = unit / 2**shift
        multiplier = np.maximum(np.ceil(np.abs(self.kernel).max(0) / 127 / step), 1)
        weights, bias = round_layer(
            self.kernel, self.bias, multiplier * step, self.moments.mean, self.moments.covariance
        )
        return Affine(weights, _int32(multiplier), _int32(bias / unit + offset))

    def to_int8(self, scale: Floats, zero: int) -> Affine:
        return self.round(scale / 2**AFFINE_SHIFT, (zero + 0.5) * 2**AFFINE_SHIFT)


def quantize(model: FoldedModel, calibration: Split) -> QuantizedModel:
    """The same model and training images always give the same integers."""
    spec = model.spec
    if not len(calibration):
        raise InputError("quantizing needs at least one training image")
    count = int(np.clip(_CALIBRATION_MACS / spec.macs.stem, 16, MAX_CALIBRATION_IMAGES))
    pixels = calibration.shuffled(count).pixels()
    reference.check_images(spec, pixels)
    arrays, tokens, scale = _stem(model, list(reference.activations(pixels)))
    if model.attention:
        arrays |= _attention(spec, model.attention, tokens, scale)
    head, logit_scale = _head(model, scale)
    return QuantizedModel(spec, arrays | head, logit_scale)


def _stem(
    model: FoldedModel, maps: list[Integers]
) -> tuple[dict[str, Integers], list[Integers], Floats]:
    """The stem's arrays, each image's tokens, and the scale of each of their channels."""
    spec, arrays = model.spec, {}
    scale: Floats = np.full(spec.input_shape[2], 1 / 255)
    for index, (stem, shape) in enumerate(zip(model.stem, spec.shapes[1:], strict=True)):
        offset: Floats = np.zeros((1, shape[2]))
        positioned = model.position is not None and stem is model.stem[-1]
        if model.position is not None and positioned:
            offset = model.position.reshape(-1, shape[2])
        kernel = (stem.kernel * scale[:, None]).reshape(-1, shape[2])
        inputs = (reference.windows(x, stem.conv) for x in maps)
        layer = _Layer.observe(kernel, stem.bias - ZERO * kernel.sum(0), inputs, offset)
        largest_offset = np.abs(offset).max(0)
        scale = np.maximum.reduce(
            [
                layer.high / 255,
                (layer.reach() + largest_offset) * 2**AFFINE_SHIFT / _ROOM + _TINY,
                largest_offset * 2 ** (AFFINE_SHIFT - POSITION_SHIFT) / 32767,
            ]
        )
        affine, position = layer.to_int8(scale, ZERO), None
        if positioned:
            steps = offset / scale * 2 ** (AFFINE_SHIFT - POSITION_SHIFT)
            position = arrays["position"] = np.round(steps).astype(np.int16)
        arrays |= affine.named(f"stem{index}")
        maps = [
            reference.apply(affine, reference.windows(x, stem.conv), position).reshape(shape)
            for x in maps
        ]
    return arrays, [x.reshape(spec.tokens, spec.width) for x in maps], scale


def _attention(
    spec: ModelSpec, attention: Attention, images: list[Integers], scale: Floats
) -> dict[str, Integers]:
    heads, per_head = spec.heads, np.tile(scale, spec.heads)
    # Queries take on the tokens' scales, so that a score is a plain sum of products.
    kernel = attention.query_kernel * scale[:, None] * per_head
    layer = _Layer.observe(kernel, attention.query_bias * per_head - ZERO * kernel.sum(0), images)
    needed = np.maximum(
        np.maximum(layer.high, -layer.low) / 127, layer.reach() * 2**AFFINE_SHIFT / _ROOM
    )
    steps = needed.reshape(heads, -1).max(1) / EXP_STEP + _TINY
    shift = int(np.clip(np.floor(np.log2(max_sharpness(spec) / steps.max())), 1, 16))
    sharpness = np.ceil(steps * 2**shift)
    query = layer.to_int8(np.repeat(sharpness / 2**shift * EXP_STEP, spec.width), 0)
    # A head past the limit already gives all its weight to the best score.
    sharpness = np.minimum(sharpness, max_sharpness(spec))

    rng = np.random.default_rng(0)

    def contexts(tokens: Integers) -> Integers:
        queries = reference.apply(query, rng.permutation(tokens)[:_QUERIES_PER_IMAGE])
        pairs = zip(np.split(queries, heads, axis=1), sharpness, strict=True)
        return np.hstack([reference.attend(q, tokens, int(s), shift) for q, s in pairs])

    kernel = attention.output_kernel * (per_head / CONTEXT_STEPS)[:, None]
    # Normalizing removes what all channels share, so the weights need not spend bits on it.
    kernel -= kernel.mean(1, keepdims=True)
    layer = _Layer.observe(kernel, attention.output_bias - ZERO * scale, map(contexts, images))
    epsilon = math.sqrt(spec.width * LAYER_NORM_EPSILON)
    unit = max((layer.reach(MAX_CONTEXT) + 128 * scale).max(), epsilon) / _ROOM
    # The largest multiplier gets 8 bits, and the sums give up as many as that needs.
    output_shift = int(np.clip(8 - np.log2(np.abs(kernel).max() / 127 / unit + _TINY), 0, 30))
    return {
        **query.named("query"),
        **layer.round(unit, shift=output_shift).named("output"),
        "sharpness": _int32(sharpness),
        "score_shift": _int32(shift),
        "output_shift": _int32(output_shift),
        "skip": _int32(scale / unit),
        "epsilon": _int32(max(epsilon / unit / 2**RESIDUAL_SHIFT, 1)),
    }


def _head(model: FoldedModel, scale: Floats) -> tuple[dict[str, Integers], float]:
    spec, units = model.spec, []
    if spec.has_graph:
        units += [scale * 2 ** graph_shift(spec) / spec.tokens] * 2
    if spec.has_attention:
        unit = math.sqrt(spec.width) * 2 ** (token_bits(spec) - NORM_BITS) / spec.tokens
        units.append(np.full(spec.width, unit))
    kernel = model.head_kernel * np.concatenate(units)[:, None] * 2**HEAD_SHIFT
    needed = max(np.abs(kernel).max() / 32767, np.abs(model.head_bias).max() / 2**29, _TINY)
    if needed > 1e36:
        raise InputError("the model's weights are too large for its logits to fit a float")
    logit_scale = float(np.float32(needed))
    weights = np.round(kernel / logit_scale).astype(np.int16)
    return {
        "head_weights": weights,
        "head_bias": _int32(model.head_bias / logit_scale),
    }, logit_scale


def _int32(values: Floats | float) -> Integers:
    """Round, saturating so that `QuantizedModel` sees and refuses what does not fit."""
    return np.asarray(np.clip(np.round(values), -(2**31), 2**31 - 1)).astype(np.int32)
