"""Attention in TFLite's integer operators, a tile of queries at a time."""

import math

from omniflex_edge.backends.tflite.operators import Operators
from omniflex_edge.backends.tflite.write import TensorHandle
from omniflex_edge.graph import Quantization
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
    parts, start = [], 0
    for size in (count // tiles + (tile < count % tiles) for tile in range(tiles)):
        own, shape = tokens, (1, size, width)
        if tiles > 1:
            own = add.apply("SLICE", [tokens, (0, start, 0), shape], shape, tokens.quant)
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
        start += size
    return _normalize(add, name, add.concatenate(parts))


def _normalize(add: Operators, name: str, residual: TensorHandle) -> TensorHandle:
    bits = residual.quant.bits

    def mean(x: TensorHandle, quant: Quantization) -> TensorHandle:
        return add.apply("MEAN", [x, (2,)], (*x.shape[:2], 1), quant, keepDims=True)

    quant = add.quant(f"{name}/centred", bits, residual.quant.scale)
    centred = add.binary("SUB", residual, mean(residual, residual.quant), quant, f"{name}/centred")
    peak = max(map(abs, add.span(f"{name}/centred", bits)))
    squares = add.binary("MUL", centred, centred, Quantization.covering(0, peak**2, bits=bits))
    spread = mean(squares, add.quant(f"{name}/variance", bits, squares.quant.scale))
    variance = add.binary("ADD", spread, LAYER_NORM_EPSILON, spread.quant, f"{name}/variance")
    lowest = add.calibration.ranges[f"{name}/variance"][0]
    if bits == 8:
        quant = Quantization.covering(0, max(lowest, variance.quant.scale) ** -0.5)
        factor = add.apply("RSQRT", [variance], variance.shape, quant)
    else:
        factor = _wide_rsqrt(add, variance, max(lowest / 2, LAYER_NORM_EPSILON))
    quant = add.quant(name, bits, centred.quant.scale * factor.quant.scale)
    return add.binary("MUL", centred, factor, quant, name)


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
