"""The folded model in TFLite's builtin integer operators.

Tensors that have a counterpart in `fold.trace` carry its name. docs/int8.md gives the reasons
for the graph's shape.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omniflex_edge.models.fold import FoldedModel
from omniflex_edge.models.spec import LAYER_NORM_EPSILON
from omniflex_edge.models.weights import Floats
from omniflex_edge.tflite.calibration import Calibration
from omniflex_edge.tflite.write import RELU, SAME, Grid, TensorHandle, Writer

PIXELS = Grid(8, 1 / 255, -128)
PROBABILITIES = Grid(8, 1 / 256, -128)

# On longer rows, an int8 softmax's steps of 1/256 are too coarse, and from 512 it overflows.
_MAX_PLAIN_SOFTMAX = 128
_MAX_CONCATENATION = 10  # TFLite Micro's limit
_HEADROOM = 1.25  # for int16, which has precision to spare


def build(model: FoldedModel, calibration: Calibration, bits: int, tiles: int = 1) -> bytes:
    """The file, with activations of `bits` after the stem, and attention in `tiles` parts."""
    return _Graph(model, calibration, bits).build(tiles)


class _Graph:
    def __init__(self, model: FoldedModel, calibration: Calibration, bits: int) -> None:
        self.model, self.spec, self.calibration, self.bits = model, model.spec, calibration, bits
        self.writer = Writer()
        self.apply = self.writer.apply

    def build(self, tiles: int) -> bytes:
        image = self.writer.activation((1, *self.spec.input_shape), PIXELS, "image")
        features = self.stem(image)
        flat = (1, self.spec.tokens, self.spec.width)
        means = []
        if self.spec.has_graph:
            window: dict[str, Any] = {
                "filterHeight": 3,
                "filterWidth": 3,
                "strideH": 1,
                "strideW": 1,
            }
            highest = self.apply(
                "MAX_POOL_2D", [features], features.shape, features.grid, padding=SAME, **window
            )
            # On the features' own grid the difference is exact.
            contrast = self.binary("SUB", highest, features, features.grid, "contrast")
            means.append(self.pool(self.widen(self.reshape(contrast, flat))))
        tokens = self.widen(self.reshape(features, flat))
        if self.spec.has_graph:
            means.insert(0, self.pool(tokens))
        if self.spec.has_attention:
            means.append(self.pool(self.normalize(self.attend(tokens, tiles))))
        logits = self.dense(self.concatenate(means, "pooled"), "logits")
        return self.writer.finish(image, self.softmax(logits, "probabilities", PROBABILITIES))

    def stem(self, x: TensorHandle) -> TensorHandle:
        for index, (conv, shape) in enumerate(
            zip(self.spec.stem, self.spec.shapes[1:], strict=True)
        ):
            name = f"stem{index}"
            position = self.model.position if index == len(self.spec.stem) - 1 else None
            output = name if position is None else "unpositioned"
            kernel = (conv.channels, conv.kernel, conv.kernel, x.shape[-1])
            x = self.apply(
                "CONV_2D",
                [x, *self.parameters(name, x, kernel)],
                (1, *shape),
                self.grid(output, bits=8),
                output,
                padding=SAME,
                strideH=conv.stride,
                strideW=conv.stride,
                fusedActivationFunction=RELU if position is None else 0,
            )
            if position is not None:
                bias, grid = self.constant(position[None], 8), self.grid(name, bits=8)
                x = self.binary("ADD", x, bias, grid, name, fusedActivationFunction=RELU)
        return x

    def attend(self, tokens: TensorHandle, tiles: int) -> TensorHandle:
        """`Z + attention(Z)`, for a few tokens' queries at a time."""
        _, count, width = tokens.shape
        heads = self.spec.heads
        # Without adj_y, TFLite Micro keeps a transposed copy for every matmul, for good.
        values = self.apply("TRANSPOSE", [tokens, (0, 2, 1)], (1, width, count), tokens.grid)
        parts, start = [], 0
        for size in (count // tiles + (tile < count % tiles) for tile in range(tiles)):
            own, shape = tokens, (1, size, width)
            if tiles > 1:
                own = self.apply("SLICE", [tokens, (0, start, 0), shape], shape, tokens.grid)
            queries = self.reshape(self.dense(own, "queries"), (1, size * heads, width))
            scores = self.matmul(queries, tokens, "scores")
            weights = self.softmax(
                scores, "weights", None if self.bits == 16 else self.grid("weights")
            )
            context = self.matmul(weights, values, "context")
            attended = self.dense(self.reshape(context, (1, size, heads * width)), "attended")
            parts.append(self.binary("ADD", attended, own, self.grid("residual"), "residual"))
            start += size
        return self.concatenate(parts)

    def normalize(self, residual: TensorHandle) -> TensorHandle:
        mean = self.mean(residual, 2, residual.grid)
        centred = self.binary("SUB", residual, mean, self.grid("centred"), "centred")
        peak = max(map(abs, self.span("centred", self.bits)))
        squares = self.binary("MUL", centred, centred, Grid.covering(self.bits, 0, peak**2))
        spread = self.mean(squares, 2, self.grid("variance"))
        variance = self.binary("ADD", spread, LAYER_NORM_EPSILON, spread.grid, "variance")
        if self.bits == 8:
            lowest = max(self.calibration.ranges["variance"][0], variance.grid.scale)
            factor = self.apply(
                "RSQRT", [variance], variance.shape, Grid.covering(8, 0, lowest**-0.5)
            )
        else:
            factor = self.wide_rsqrt(variance)
        return self.binary("MUL", centred, factor, self.grid("normalized"), "normalized")

    def wide_rsqrt(self, variance: TensorHandle) -> TensorHandle:
        """tflite-runtime has no int16 RSQRT, so Newton's method refines the int8 one."""
        lowest = max(self.calibration.ranges["variance"][0] / 2, LAYER_NORM_EPSILON)
        highest = variance.grid.scale * 32767
        coarse = Grid.covering(8, 0, highest)
        # Rounding the variance up starts from below, where the iteration cannot diverge.
        raised = self.binary("ADD", variance, coarse.scale / 2, variance.grid)
        seed = Grid.covering(8, 0, coarse.scale**-0.5)
        factor = self.apply("RSQRT", [self.quantize(raised, coarse)], variance.shape, seed)
        grid = Grid.covering(16, 0, lowest**-0.5)
        factor = self.widen(factor, grid)
        half = self.binary("MUL", variance, -0.5, Grid(16, variance.grid.scale / 2))
        ratio, unit = math.sqrt(min(lowest / coarse.scale, 0.5)), Grid.covering(16, 0, 2)
        while ratio < 0.99:
            root = self.binary("MUL", half, factor, Grid.covering(16, 0, highest**0.5))
            step = self.binary("ADD", self.binary("MUL", root, factor, unit), 1.5, unit)
            factor = self.binary("MUL", factor, step, grid)
            ratio *= 1.5 - ratio**2 / 2
        return factor

    # The pieces above are made of these.

    def span(self, name: str, bits: int) -> tuple[float, float]:
        low, high = self.calibration.ranges[name]
        return (low * _HEADROOM, high * _HEADROOM) if bits == 16 else (low, high)

    def grid(self, name: str, bits: int | None = None) -> Grid:
        bits = bits or self.bits
        return Grid.covering(bits, *self.span(name, bits))

    def constant(self, values: Floats, bits: int) -> int:
        grid = Grid.covering(bits, float(values.min()), float(values.max()))
        return self.writer.constant(grid.round(values), [grid.scale], grid.zero_point)

    def parameters(
        self, name: str, x: TensorHandle, shape: Sequence[int] | None = None
    ) -> list[int]:
        layer = self.calibration.layers[name]
        scales = np.float32(x.grid.scale) * layer.scales
        limit = 2 ** (30 if x.grid.bits == 8 else 45)
        bias = np.clip(np.round(layer.bias / scales.astype(np.float64)), -limit, limit)
        return [
            self.writer.constant(
                layer.kernel.reshape(shape or layer.kernel.shape), [*layer.scales]
            ),
            self.writer.constant(bias.astype(f"int{4 * x.grid.bits}"), [*scales]),
        ]

    def dense(self, x: TensorHandle, name: str) -> TensorHandle:
        shape = (*x.shape[:-1], len(self.calibration.layers[name].bias))
        inputs: list[TensorHandle | int] = [x, *self.parameters(name, x)]
        return self.apply("FULLY_CONNECTED", inputs, shape, self.grid(name), name, keepNumDims=True)

    def matmul(self, left: TensorHandle, right: TensorHandle, name: str) -> TensorHandle:
        shape = (1, left.shape[1], right.shape[1])
        return self.apply("BATCH_MATMUL", [left, right], shape, self.grid(name), name, adjY=True)

    def binary(
        self,
        operator: str,
        left: TensorHandle,
        right: TensorHandle | int | float,
        grid: Grid,
        name: str = "",
        **options: object,
    ) -> TensorHandle:
        """`right` is a tensor, a constant's index or a real number."""
        if isinstance(right, float):
            right = self.constant(np.full((1,), right), left.grid.bits)
        if operator != "MUL":
            options["potScaleInt16"] = False
        return self.apply(operator, [left, right], left.shape, grid, name, **options)

    def mean(self, x: TensorHandle, axis: int, grid: Grid) -> TensorHandle:
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return self.apply("MEAN", [x, (axis,)], shape, grid, keepDims=True)

    def pool(self, x: TensorHandle) -> TensorHandle:
        return self.apply("MEAN", [x, (1,)], (1, x.shape[2]), self.grid("pooled"))

    def softmax(self, x: TensorHandle, name: str, grid: Grid | None) -> TensorHandle:
        """TFLite fixes a softmax's output grid. An int16 one is moved to `grid`, if given."""
        if self.bits == 8 and x.shape[-1] <= _MAX_PLAIN_SOFTMAX:
            return self.apply("SOFTMAX", [x], x.shape, PROBABILITIES, name, beta=1.0)
        if self.bits == 8:
            # Softmax ignores the zero point. From int16 it is a table, and ten times faster.
            x = self.apply("CAST", [x], x.shape, Grid(16, x.grid.scale))
        fixed = Grid(16, 1 / 32768)
        wide = self.apply("SOFTMAX", [x], x.shape, fixed, "" if grid else name, beta=1.0)
        return self.quantize(wide, grid, name) if grid else wide

    def quantize(self, x: TensorHandle, grid: Grid, name: str = "") -> TensorHandle:
        return self.apply("QUANTIZE", [x], x.shape, grid, name)

    def widen(self, x: TensorHandle, grid: Grid | None = None) -> TensorHandle:
        """A non-negative int8 tensor at the graph's width: on `grid`, or else without rounding."""
        if self.bits == 8:
            return x
        # tflite-runtime cannot QUANTIZE int8 to int16. CAST keeps integers, not the zero point.
        cast = self.apply("CAST", [x], x.shape, Grid(16, x.grid.scale))
        offset = -x.grid.zero_point * x.grid.scale
        return self.binary("ADD", cast, offset, grid or Grid(16, x.grid.scale / 128))

    def reshape(self, x: TensorHandle, shape: tuple[int, ...]) -> TensorHandle:
        return self.apply("RESHAPE", [x, shape], shape, x.grid)

    def concatenate(self, parts: list[TensorHandle], name: str = "") -> TensorHandle:
        """Along the second axis."""
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MAX_CONCATENATION:
            starts = range(0, len(parts), _MAX_CONCATENATION)
            return self.concatenate([self.concatenate(parts[i : i + starts.step]) for i in starts])
        shape = (1, sum(part.shape[1] for part in parts), *parts[0].shape[2:])
        return self.apply("CONCATENATION", parts, shape, parts[0].grid, name, axis=1)
