"""Attention in TFLite's integer operators, a tile of queries at a time."""

import math

from omniflex_edge.graph import Grid
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.tflite.operators import Operators
from omniflex_edge.tflite.write import TensorHandle


def attention(
    add: Operators,
    name: str,
    tokens: TensorHandle,
    gate: TensorHandle | None,
    heads: int,
    tiles: int,
) -> TensorHandle:
    """`tokens` is (1, tokens, width), and decides the bits of every step. `gate` has as many."""
    (_, count, width), bits = tokens.shape, tokens.grid.bits
    # Without adj_y, TFLite Micro keeps a transposed copy for every matmul, for good.
    values = add.apply("TRANSPOSE", [tokens, (0, 2, 1)], (1, width, count), tokens.grid)
    if gate:
        gate = add.apply("TRANSPOSE", [gate, (0, 2, 1)], (1, heads, count), gate.grid)
    parts, start = [], 0
    for size in (count // tiles + (tile < count % tiles) for tile in range(tiles)):
        own, shape = tokens, (1, size, width)
        if tiles > 1:
            own = add.apply("SLICE", [tokens, (0, start, 0), shape], shape, tokens.grid)
        queries = add.view(add.dense(own, f"{name}/queries"), (1, size * heads, width))
        scores = add.matmul(queries, tokens, f"{name}/{'ungated' if gate else 'scores'}")
        if gate:
            step = max(scores.grid.scale, gate.grid.scale)
            gated = add.grid(f"{name}/scores", bits, step)
            by_head = add.binary("ADD", add.view(scores, (size, heads, count)), gate, gated)
            scores = add.view(by_head, scores.shape)
        grid = None if bits == 16 else add.grid(f"{name}/weights", bits)
        weights = add.softmax(scores, f"{name}/weights", grid)
        context = add.matmul(weights, values, f"{name}/context")
        attended = add.dense(add.view(context, (1, size, heads * width)), f"{name}/attended")
        grid = add.grid(f"{name}/residual", bits, max(attended.grid.scale, own.grid.scale))
        parts.append(add.binary("ADD", attended, own, grid, f"{name}/residual"))
        start += size
    return _normalize(add, name, add.concatenate(parts))


def _normalize(add: Operators, name: str, residual: TensorHandle) -> TensorHandle:
    bits = residual.grid.bits

    def mean(x: TensorHandle, grid: Grid) -> TensorHandle:
        return add.apply("MEAN", [x, (2,)], (*x.shape[:2], 1), grid, keepDims=True)

    grid = add.grid(f"{name}/centred", bits, residual.grid.scale)
    centred = add.binary("SUB", residual, mean(residual, residual.grid), grid, f"{name}/centred")
    peak = max(map(abs, add.span(f"{name}/centred", bits)))
    squares = add.binary("MUL", centred, centred, Grid.covering(bits, 0, peak**2))
    spread = mean(squares, add.grid(f"{name}/variance", bits, squares.grid.scale))
    variance = add.binary("ADD", spread, LAYER_NORM_EPSILON, spread.grid, f"{name}/variance")
    lowest = add.calibration.ranges[f"{name}/variance"][0]
    if bits == 8:
        grid = Grid.covering(8, 0, max(lowest, variance.grid.scale) ** -0.5)
        factor = add.apply("RSQRT", [variance], variance.shape, grid)
    else:
        factor = _wide_rsqrt(add, variance, max(lowest / 2, LAYER_NORM_EPSILON))
    grid = add.grid(name, bits, centred.grid.scale * factor.grid.scale)
    return add.binary("MUL", centred, factor, grid, name)


def _wide_rsqrt(add: Operators, variance: TensorHandle, lowest: float) -> TensorHandle:
    """tflite-runtime has no int16 RSQRT, so Newton's method refines the int8 one."""
    highest = variance.grid.scale * 32767
    coarse = Grid.covering(8, 0, highest)
    # Rounding the variance up starts from below, where the iteration cannot diverge.
    raised = add.binary("ADD", variance, coarse.scale / 2, variance.grid)
    seed = Grid.covering(8, 0, coarse.scale**-0.5)
    factor = add.apply("RSQRT", [add.quantize(raised, coarse)], variance.shape, seed)
    grid = Grid.covering(16, 0, lowest**-0.5)
    factor = add.widen(factor, grid)
    half = add.binary("MUL", variance, -0.5, Grid(16, variance.grid.scale / 2))
    ratio, unit = math.sqrt(min(lowest / coarse.scale, 0.5)), Grid.covering(16, 0, 2)
    while ratio < 0.99:
        root = add.binary("MUL", half, factor, Grid.covering(16, 0, highest**0.5))
        step = add.binary("ADD", add.binary("MUL", root, factor, unit), 1.5, unit)
        factor = add.binary("MUL", factor, step, grid)
        ratio *= 1.5 - ratio**2 / 2
    return factor
