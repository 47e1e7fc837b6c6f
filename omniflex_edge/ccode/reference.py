"""The integer arithmetic of the C library in NumPy. Every kernel path equals it bit for bit."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from omniflex_edge.ccode.arithmetic import (
    AFFINE_SHIFT,
    EXP_TABLE,
    GATE_SHIFT,
    HEAD_SHIFT,
    NORM_BITS,
    POSITION_SHIFT,
    RESIDUAL_SHIFT,
    WIDE_QUERY_SHIFT,
    ZERO,
    Affine,
    Integers,
    Numbers,
)
from omniflex_edge.ccode.integer import IntegerGraph, IntegerNode
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import IMAGE, ops
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError

_AT_ONCE = 2**17  # elements: few enough to stay in the processor's cache
_NEIGHBOURS = ops.Window(size=(3, 3), padding=(1, 1, 1, 1))


def logits(model: QuantizedModel, pixels: Pixels) -> Integers:
    """The int32 logits of NHWC images."""
    check_images(model.spec, pixels)
    found = np.empty((len(pixels), model.spec.classes), np.int32)
    largest = max(map(math.prod, model.graph.shapes.values()))
    for batch in batches(len(pixels), largest):
        found[batch] = trace(model, pixels[batch])[model.graph.nodes[-1].name][:, 0, 0]
    return found


def trace(model: QuantizedModel, pixels: Pixels) -> dict[str, Integers]:
    """Every node's value, as NHWC."""
    values = {IMAGE: activations(pixels)}
    for node in model.graph.nodes:
        values[node.name] = compute(model.graph, node, model.numbers[node.name], values)
    return values


def batches(count: int, elements: int) -> Iterator[slice]:
    """Of `count` items that have so many elements each."""
    step = max(_AT_ONCE // elements, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def check_images(spec: ModelSpec, pixels: Pixels) -> None:
    if pixels.dtype != np.uint8 or pixels.shape[1:] != spec.input_shape:
        raise InputError(
            f"the model takes uint8 images of shape {spec.input_shape}, "
            f"not {pixels.dtype} of shape {pixels.shape[1:]}"
        )


def activations(pixels: Pixels) -> Integers:
    return (pixels ^ np.uint8(128)).view(np.int8)


def compute(
    graph: IntegerGraph, node: IntegerNode, numbers: Numbers, values: Mapping[str, Integers]
) -> Integers:
    """One node's value, from those before it."""
    x = read(node, values)
    match node.kind:
        case "conv" | "dense":
            sums = _product(patches(node, x, numbers), numbers["weights"])
        case "depthwise":
            taps = node.window.shifted(x.astype(np.int32), numbers.get("fill", 0))
            sums = reduce(np.add, map(np.multiply, taps, numbers["weights"]))
        case "rescale":
            sums = x
        case "add":
            other = numbers["position"] if node.position else values[node.inputs[1]]
            first, second = numbers["multiplier"]
            return _saturate(x * first + other * second + numbers["bias"] >> node.shift)
        case "max_pool":
            return reduce(np.maximum, node.window.shifted(x, -128))
        case "average_pool":
            counts = node.window.views(np.ones_like(x[:1, ..., :1])).sum((3, 4))
            sums = reduce(np.add, node.window.shifted(x.astype(np.int32)))
            return _saturate(_multiply_high(4 * sums, reciprocals(counts)))
        case "select":
            return np.minimum(np.maximum(x[..., numbers["index"]], numbers["low"]), numbers["high"])
        case "sum" | "contrast":
            found = [(x.astype(np.int16) - ZERO).sum((1, 2), keepdims=True, dtype=np.int64)]
            if node.kind == "contrast":
                peaks = reduce(np.maximum, _NEIGHBOURS.shifted(x, -128)).astype(np.int16)
                found.append((peaks - x).sum((1, 2), keepdims=True, dtype=np.int64))
            return np.concatenate(found, axis=-1) >> node.shift
        case "attention":
            tokens = normalized(node, numbers, values)
            if node.gives_map:
                scaled = tokens * numbers["map_multiplier"] + numbers["map_bias"]
                return _saturate(scaled >> AFFINE_SHIFT)
            return tokens.sum((1, 2), keepdims=True) >> (graph.positions(node) - 1).bit_length()
        case "head":
            terms = (image.reshape(-1, 1) * numbers["weights"] >> HEAD_SHIFT for image in x)
            return (np.stack([each.sum(0) for each in terms]) + numbers["bias"])[:, None, None]
    if node is graph.nodes[-1]:
        return sums * numbers["multiplier"] + numbers["bias"]
    return requantize(node, numbers, sums, graph.long_multipliers)


def read(node: IntegerNode, values: Mapping[str, Integers]) -> Integers:
    """A node's first input, or its parts end to end."""
    if node.inputs:
        return values[node.inputs[0]]
    return np.concatenate([values[n][..., at : at + size] for n, at, size in node.parts], axis=-1)


def patches(node: IntegerNode, x: Integers, numbers: Numbers) -> Integers:
    """The inputs of each output position of a `conv` or `dense`: (N, rows, columns, depth)."""
    if node.kind == "dense":
        return x.reshape(len(x), 1, 1, -1)
    views = node.window.views(x, numbers.get("fill", 0))
    return views.reshape(*views.shape[:3], -1)


def requantize(node: IntegerNode, numbers: Numbers, sums: Integers, long: bool) -> Integers:
    """Sums as int8 activations. With a zero point of -128, saturating is the ReLU."""
    multiplier, bias = numbers["multiplier"], numbers["bias"]
    if long:
        return _saturate(_multiply_high(sums + bias << node.shift, multiplier) + node.zero_point)
    scaled = sums * multiplier + bias
    if node.position:
        scaled += numbers["position"].astype(np.int32) << POSITION_SHIFT
    return _saturate(scaled >> AFFINE_SHIFT)


def reciprocals(counts: Integers) -> Integers:
    """A little over a quarter of 2**32 / count, so that halves round away from zero."""
    return 2**30 // counts.astype(np.int64) + 1


def queries(layer: Affine, tokens: Integers, wide: bool) -> Integers:
    scaled = _product(tokens, layer.weights) * layer.multiplier + layer.bias
    if wide:
        return np.clip(scaled >> WIDE_QUERY_SHIFT, -2048, 2047)
    return _saturate(scaled >> AFFINE_SHIFT)


def tokens_and_gates(
    node: IntegerNode, values: Mapping[str, Integers]
) -> list[tuple[Integers, Integers | None]]:
    """What attention reads of each image, with a row for each token."""
    tokens, *gates = (
        values[n].reshape(len(values[n]), -1, values[n].shape[3]) for n in node.inputs
    )
    return [(each, gates[0][index] if gates else None) for index, each in enumerate(tokens)]


def contexts(
    node: IntegerNode, numbers: Numbers, group: Integers, tokens: Integers, gate: Integers | None
) -> Integers:
    """For each token of `group`, every head's weighted mean of the tokens, from 0 to 4,095."""
    shift, found = int(numbers["score_shift"]), []
    heads = np.split(queries(Affine.of(numbers, "query_"), group, node.wide_queries), node.heads, 1)
    for index, sharpness in enumerate(numbers["sharpness"]):
        scores = _product(heads[index], tokens.T)
        if gate is not None:
            scores += (
                gate[:, index].astype(np.int32) * numbers["gate_multiplier"][index] >> GATE_SHIFT
            )
        gaps = (scores.max(1, keepdims=True) - scores) * sharpness + (1 << shift >> 1) >> shift
        weights = EXP_TABLE.take(gaps, mode="clip")
        total = weights.sum(1, keepdims=True, dtype=np.int64)
        drop = np.maximum(_bit_length(total) - 12, 0)
        reciprocal = (1 << 31) // (total << 8 >> drop)
        sums = _product(weights, tokens.astype(np.int16) - ZERO)
        found.append(((sums >> drop) * reciprocal + (1 << 18)) >> 19)
    return np.hstack(found)


def normalized(node: IntegerNode, numbers: Numbers, values: Mapping[str, Integers]) -> Integers:
    """The map of `normalize(token + attention)`, each token a vector of length 2**14."""
    found = []
    for tokens, gate in tokens_and_gates(node, values):
        for batch in batches(len(tokens), len(tokens)):
            context = contexts(node, numbers, tokens[batch], tokens, gate)
            found.append(_add_and_normalize(node, numbers, tokens[batch], context))
    return np.concatenate(found).reshape(read(node, values).shape)


def _add_and_normalize(
    node: IntegerNode, numbers: Numbers, group: Integers, context: Integers
) -> Integers:
    output, epsilon = Affine.of(numbers, "output_"), numbers["epsilon"]
    sums = _product(context, output.weights).astype(np.int64)
    sums = (sums >> numbers["output_shift"]) * output.multiplier
    residual = sums + group * numbers["skip"] + output.bias >> RESIDUAL_SHIFT
    total = residual.sum(1, keepdims=True)
    centred = residual - np.sign(total) * (np.abs(total) // node.channels)
    # Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign.
    largest = np.maximum(np.abs(centred).max(1, keepdims=True), epsilon)
    drop = np.maximum(_bit_length(largest) - 11, 0)
    centred = centred + (1 << drop >> 1) >> drop
    squares = (centred * centred).sum(1, keepdims=True) + (epsilon >> drop) ** 2
    reciprocal = (1 << NORM_BITS + 15) // np.sqrt(squares).astype(np.int64)
    return (centred * reciprocal >> 15).astype(np.int32)


def _product(left: Integers, right: Integers) -> Integers:
    """An exact matrix product, by way of floats because NumPy's integer one is slow."""
    small = left.dtype == right.dtype == np.int8 and len(right) <= 1024  # sums within 24 bits
    exact = np.float32 if small else np.float64
    sums = left.reshape(-1, len(right)).astype(exact) @ right.astype(exact)
    return sums.astype(np.int32).reshape(*left.shape[:-1], -1)


def _multiply_high(values: Integers, multiplier: Integers) -> Integers:
    return values.astype(np.int64) * multiplier + 2**31 >> 32


def _saturate(values: Integers) -> Integers:
    return np.clip(values, -128, 127).astype(np.int8)


def _bit_length(values: Integers) -> Integers:
    return np.frexp(values)[1].astype(np.int64)
