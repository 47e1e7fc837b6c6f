"""Attention in TFLite's integer operators, a tile of queries at a time, and layer normalization."""

import math
from collections.abc import Iterator, Mapping

from omniflex_edge.backends.tflite.operators import Operators
from omniflex_edge.backends.tflite.write import TensorHandle
from omniflex_edge.graph import Floats, Quantization, ops
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON


def attention(
    add: Operators,
    name: str,
    tokens: TensorHandle,
    gate: TensorHandle | None,
    heads: int,
    tiles: int,
) -> TensorHandle:
    """`tokens` is (1, tokens, width), and decides the bits of every step. `gate` has as many."""
    (_, count, width), bits = tokens.shape, tokens.quant.bits
    # Without adj_y, TFLite Micro keeps a transposed copy for every matmul, for good.
    values = add.apply("TRANSPOSE", [tokens, (0, 2, 1)], (1, width, count), tokens.quant)
    if gate:
        gate = add.apply("TRANSPOSE", [gate, (0, 2, 1)], (1, heads, count), gate.quant)
    parts = []
    for own in _tiles(add, tokens, tiles):
        size = own.shape[1]
        queries = add.view(add.dense(own, f"{name}/queries"), (1, size * heads, width))
        scores = add.matmul(queries, tokens, f"{name}/{'ungated' if gate else 'scores'}")
        if gate:
            step = max(scores.quant.scale, gate.quant.scale)
            gated = add.quant(f"{name}/scores", bits, step)
            by_head = add.binary("ADD", add.view(scores, (size, heads, count)), gate, gated)
            scores = add.view(by_head, scores.shape)
        quant = None if bits == 16 else add.quant(f"{name}/weights", bits)
        weights = add.softmax(scores, f"{name}/weights", quant)
        context = add.matmul(weights, values, f"{name}/context")
        attended = add.dense(add.view(context, (1, size, heads * width)), f"{name}/attended")
        quant = add.quant(f"{name}/residual", bits, max(attended.quant.scale, own.quant.scale))
        parts.append(add.binary("ADD", attended, own, quant, f"{name}/residual"))
    return _normalize(add, name, add.concatenate(parts), LAYER_NORM_EPSILON, name)


def dot_attention(
    add: Operators, name: str, op: ops.DotAttention, inputs: list[TensorHandle], tiles: int
) -> TensorHandle:
    """Its inputs are (1, tokens, channels), and decide the bits of every step."""

    def turned(x: TensorHandle, order: tuple[int, ...]) -> TensorHandle:
        return add.apply("TRANSPOSE", [x, order], [x.shape[axis] for axis in order], x.quant)

    queries, keys, values = (
        turned(add.view(x, (x.shape[1], op.heads, x.shape[2] // op.heads)), order)
        for x, order in zip(inputs, [(1, 0, 2), (1, 0, 2), (1, 2, 0)], strict=True)
    )
    scale, zero_point, bits = queries.quant.scale, queries.quant.zero_point, queries.quant.bits
    scaled = Quantization(scale * abs(op.scale), zero_point, bits)
    parts, quant = [], None if bits == 16 else add.quant(f"{name}/weights", bits)
    for own in _tiles(add, add.binary("MUL", queries, op.scale, scaled), tiles):
        weights = add.softmax(add.matmul(own, keys, f"{name}/scores"), "", quant)
        parts.append(add.matmul(weights, values, f"{name}/context"))
    return turned(add.concatenate(parts), (1, 0, 2))


def _tiles(add: Operators, x: TensorHandle, tiles: int) -> Iterator[TensorHandle]:
    """Along its middle axis."""
    (leading, count, width), start = x.shape, 0
    for size in (count // tiles + (tile < count % tiles) for tile in range(min(tiles, count))):
        shape = leading, size, width
        yield x if size == count else add.apply("SLICE", [x, (0, start, 0), shape], shape, x.quant)
        start += size


def layer_norm(
    add: Operators, name: str, op: ops.LayerNorm, w: Mapping[str, Floats], x: TensorHandle
) -> TensorHandle:
    """`x` is (1, tokens, channels)."""
    x, bits = _normalize(add, name, x, op.epsilon, f"{name}/normalized"), x.quant.bits
    x = add.binary("MUL", x, add.constant(w["gamma"], bits), add.quant(f"{name}/scaled", bits))
    quant = add.quant(name, bits, x.quant.scale)
    return add.binary("ADD", x, add.constant(w["beta"], bits), quant, name)


def _normalize(
    add: Operators, name: str, residual: TensorHandle, epsilon: float, result: str
) -> TensorHandle:
    bits = residual.quant.bits

    def mean(x: TensorHandle, quant: Quantization) -> TensorHandle:
        return add.apply("MEAN", [x, (2,)], (*x.shape[:2], 1), quant, keepDims=True)

    quant = add.quant(f"{name}/centred", bits, residual.quant.scale)
    centred = add.binary("SUB", residual, mean(residual, residual.quant), quant, f"{name}/centred")
    peak = max(map(abs, add.span(f"{name}/centred", bits)))
    squares = add.binary("MUL", centred, centred, Quantization.covering(0, peak**2, bits=bits))
    spread = mean(squares, add.quant(f"{name}/variance", bits, squares.quant.scale))
    variance = add.binary("ADD", spread, epsilon, spread.quant, f"{name}/variance")
    lowest = add.calibration.ranges[f"{name}/variance"][0]
    if bits == 8:
        quant = Quantization.covering(0, max(lowest, variance.quant.scale) ** -0.5)
        factor = add.apply("RSQRT", [variance], variance.shape, quant)
    else:
        factor = _wide_rsqrt(add, variance, max(lowest / 2, epsilon))
    quant = add.quant(result, bits, centred.quant.scale * factor.quant.scale)
    return add.binary("MUL", centred, factor, quant, result)


def _wide_rsqrt(add: Operators, variance: TensorHandle, lowest: float) -> TensorHandle:
    """tflite-runtime has no int16 RSQRT, so Newton's method refines the int8 one."""
    highest = variance.quant.scale * 32767
    coarse = Quantization.covering(0, highest)
    # Rounding the variance up starts from below, where the iteration cannot diverge.
    raised = add.binary("ADD", variance, coarse.scale / 2, variance.quant)
    seed = Quantization.covering(0, coarse.scale**-0.5)
    factor = add.apply("RSQRT", [add.quantize(raised, coarse)], variance.shape, seed)
    quant = Quantization.covering(0, lowest**-0.5, bits=16)
    factor = add.widen(factor, quant)
    half = add.binary("MUL", variance, -0.5, Quantization(variance.quant.scale / 2, bits=16))
    ratio, unit = math.sqrt(min(lowest / coarse.scale, 0.5)), Quantization.covering(0, 2, bits=16)
    while ratio < 0.99:
        root = add.binary("MUL", half, factor, Quantization.covering(0, highest**0.5, bits=16))
        step = add.binary("ADD", add.binary("MUL", root, factor, unit), 1.5, unit)
        factor = add.binary("MUL", factor, step, quant)
        ratio *= 1.5 - ratio**2 / 2
    return factor
