"""The integer arithmetic of the C library in NumPy. Every kernel path equals it bit for bit."""

import numpy as np

from omniflex_edge.ccode.model import (
    AFFINE_SHIFT,
    EXP_TABLE,
    HEAD_SHIFT,
    NORM_BITS,
    POSITION_SHIFT,
    RESIDUAL_SHIFT,
    ZERO,
    Affine,
    Integers,
    QuantizedModel,
    graph_shift,
    token_bits,
)
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.models.fold import max_pool, patches
from omniflex_edge.models.spec import Conv, ModelSpec
from omniflex_edge.support.errors import InputError

_SCORES_AT_ONCE = 2**17  # few enough to stay in the processor's cache


def logits(model: QuantizedModel, pixels: Pixels) -> Integers:
    """The int32 logits of NHWC images."""
    check_images(model.spec, pixels)
    weights = model.arrays["head_weights"].astype(np.int32)
    found = np.empty((len(pixels), model.spec.classes), np.int32)
    for row, image in zip(found, pixels, strict=True):
        terms = _pooled(model, image)[:, None] * weights >> HEAD_SHIFT
        row[:] = terms.sum(0) + model.arrays["head_bias"]
    return found


def check_images(spec: ModelSpec, pixels: Pixels) -> None:
    if pixels.dtype != np.uint8 or pixels.shape[1:] != spec.input_shape:
        raise InputError(
            f"the model takes uint8 images of shape {spec.input_shape}, "
            f"not {pixels.dtype} of shape {pixels.shape[1:]}"
        )


def activations(pixels: Pixels) -> Integers:
    return (pixels.astype(np.int16) + ZERO).astype(np.int8)


def windows(features: Integers, conv: Conv) -> Integers:
    """One row of inputs for each output position, padded with the activation for 0.0."""
    found = patches(features.astype(np.int16) - ZERO, conv) + ZERO  # type: ignore[arg-type]
    return found.reshape(-1, found.shape[-1])  # type: ignore[return-value]


def apply(layer: Affine, inputs: Integers, position: Integers | None = None) -> Integers:
    """A layer with int8 outputs. In the stem, saturating at -128 is the ReLU."""
    sums = _product(inputs, layer.weights) * layer.multiplier + layer.bias
    if position is not None:
        sums += position.astype(np.int32) << POSITION_SHIFT
    return np.clip(sums >> AFFINE_SHIFT, -128, 127).astype(np.int8)


def attend(queries: Integers, tokens: Integers, sharpness: int, shift: int) -> Integers:
    """One head's context for each query: a weighted mean of the tokens, from 0 to 4,095."""
    # Scores stay below 2**24, so float32 holds them exactly.
    scores = (queries.astype(np.float32) @ tokens.astype(np.float32).T).astype(np.int32)
    gaps = (scores.max(1, keepdims=True) - scores) * sharpness + (1 << shift >> 1) >> shift
    weights = EXP_TABLE.take(gaps, mode="clip")
    total = weights.sum(1, keepdims=True, dtype=np.int64)
    drop = np.maximum(_bit_length(total) - 12, 0)
    reciprocal = (1 << 31) // (total << 8 >> drop)
    sums = _product(weights, tokens.astype(np.int16) - ZERO)
    return ((sums >> drop) * reciprocal + (1 << 18)) >> 19


def _pooled(model: QuantizedModel, image: Pixels) -> Integers:
    spec, x = model.spec, activations(image)
    for index, (conv, shape) in enumerate(zip(spec.stem, spec.shapes[1:], strict=True)):
        position = model.arrays.get("position") if index == len(spec.stem) - 1 else None
        x = apply(model.affine(f"stem{index}"), windows(x, conv), position).reshape(shape)
    parts = []
    if spec.has_graph:
        sums = x.sum((0, 1), dtype=np.int64)
        peaks = max_pool(x).sum((0, 1), dtype=np.int64)  # type: ignore[arg-type]
        parts += [sums - ZERO * spec.tokens >> graph_shift(spec), peaks - sums >> graph_shift(spec)]
    if spec.has_attention:
        tokens = x.reshape(spec.tokens, spec.width)
        step = max(_SCORES_AT_ONCE // spec.tokens, 1)
        groups = (tokens[start : start + step] for start in range(0, spec.tokens, step))
        total = np.sum([_normalized(model, group, tokens).sum(0) for group in groups], axis=0)
        parts.append(total >> token_bits(spec))
    return np.concatenate(parts)


def _normalized(model: QuantizedModel, group: Integers, tokens: Integers) -> Integers:
    """`normalize(token + attention)` for each token of `group`, as a vector of length 2**14."""
    arrays, output = model.arrays, model.affine("output")
    queries = np.split(apply(model.affine("query"), group), model.spec.heads, axis=1)
    contexts = [
        attend(query, tokens, int(sharpness), int(arrays["score_shift"]))
        for query, sharpness in zip(queries, arrays["sharpness"], strict=True)
    ]
    sums = _product(np.hstack(contexts), output.weights) >> arrays["output_shift"]
    residual = sums * output.multiplier + group * arrays["skip"] + output.bias >> RESIDUAL_SHIFT
    total = residual.sum(1, keepdims=True)
    centred = residual - np.sign(total) * (np.abs(total) // model.spec.width)
    # Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign.
    largest = np.maximum(np.abs(centred).max(1, keepdims=True), arrays["epsilon"])
    drop = np.maximum(_bit_length(largest) - 11, 0)
    centred = centred + (1 << drop >> 1) >> drop
    squares = (centred * centred).sum(1, keepdims=True) + (arrays["epsilon"] >> drop) ** 2
    reciprocal = (1 << NORM_BITS + 15) // np.sqrt(squares).astype(np.int64)
    return centred * reciprocal >> 15


def _product(left: Integers, right: Integers) -> Integers:
    """An exact matrix product, by way of float64 because NumPy's integer one is slow."""
    return (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)


def _bit_length(values: Integers) -> Integers:
    return np.frexp(values)[1].astype(np.int64)
