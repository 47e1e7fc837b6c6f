"""What every importer writes its layers with: tensors in the file's own shapes, at a batch of 1.

Nothing here looks at more than one layer. The transposes and reshapes that this leaves cancel in
`graph.passes`. Methods raise a `ValueError` that says what is unsupported.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.graph import Network, Quantization, Quantized, Shape, Weight, Window, ops
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.ops.resize import Alignment, coordinates
from omniflex_edge.graph.ops.table import LARGEST
from omniflex_edge.graph.passes.layout import map_shape
from omniflex_edge.graph.quantization import compact, moved, real
from omniflex_edge.graph.signature import TensorSpec
from omniflex_edge.importers import refusals

Tensor = str | np.ndarray | Quantized
"""A computed value's name, or a constant."""


class Translation:
    def __init__(self, inputs: Mapping[str, Shape]) -> None:
        self.draft, self._elements = Draft(inputs), sum(map(math.prod, inputs.values()))
        self.label: str | None = None
        """The file's name for the layer that is being translated."""
        refusals.within(self._elements, refusals.MAX_ELEMENTS, "values in its inputs")

    def network(self, outputs: Sequence[Tensor]) -> Network:
        self.draft.outputs = [self.computed(x) for x in outputs]
        network = self.draft.network()
        refusals.check_size(network.graph)
        return network

    def shape(self, x: Tensor) -> Shape:
        return self.draft.shapes[x] if isinstance(x, str) else x.shape

    def computed(self, x: Tensor) -> str:
        if isinstance(x, str):
            return x
        value = np.atleast_1d(real(x))
        return self.add(ops.Constant(shape=value.shape), value=value)

    def add(self, op: ops.AnyOp, *inputs: Tensor, **weights: Weight | None) -> str:
        given = {part: weight for part, weight in weights.items() if weight is not None}
        name = self.draft.add(op, [self.computed(x) for x in inputs], given, self.label).name
        self._elements += math.prod(self.shape(name))
        refusals.within(self._elements, 8 * refusals.MAX_ELEMENTS, "values for each sample")
        return name

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = np.broadcast_to(0, self.shape(x)).reshape(shape).shape
        if not isinstance(x, str):
            return moved(x, lambda array: array.reshape(shape))
        return x if shape == self.shape(x) else self.add(ops.Reshape(shape=shape), x)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = self.shape(x)
        order = [_axis(axis, shape) for axis in order]
        if not isinstance(x, str):
            return moved(x, lambda array: array.transpose(order))
        op = ops.Transpose(split=shape, order=order, shape=[shape[axis] for axis in order])
        return x if order == list(range(len(shape))) else self.add(op, x)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(len(shape := self.shape(x))))
        order.insert(_axis(destination, shape), order.pop(_axis(source, shape)))
        return self.transpose(x, order)

    def take(self, x: Tensor, index: ArrayLike, axis: int) -> Tensor:
        """As NumPy's `take`."""
        shape, axis = self.shape(x), _axis(axis, self.shape(x))
        chosen = np.arange(shape[axis])[np.asarray(index, np.int64)]
        check_size([math.prod(shape) // max(shape[axis], 1) * chosen.size])
        if not isinstance(x, str):
            return moved(x, lambda array: array.take(chosen, axis))
        indices = [chosen.ravel().tolist() if n == axis else None for n in range(len(shape))]
        gathered = self.add(ops.Gather(indices=indices), x)
        return self.reshape(gathered, (*shape[:axis], *chosen.shape, *shape[axis + 1 :]))

    def index(self, x: Tensor, items: Sequence[Any]) -> Tensor:
        """`x[items]`, for slices, integers, None and an ellipsis."""
        shape = np.broadcast_to(0, self.shape(x))[tuple(items)].shape
        chosen = [item for item in items if item is not None]
        at = chosen.index(...) if ... in chosen else len(chosen)
        for axis, item in [
            *enumerate(chosen[:at]),
            *enumerate(chosen[at + 1 :], at + 1 - len(chosen)),
        ]:
            x = self.take(x, np.atleast_1d(np.arange(self.shape(x)[axis])[item]), axis)
        return self.reshape(x, shape)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if not any(isinstance(x, str) for x in parts):
            check_size([sum(math.prod(self.shape(x)) for x in parts)])
            return np.concatenate([real(x) for x in parts], axis)  # type: ignore[arg-type]
        parts = [x for x in parts if math.prod(self.shape(x))]
        if len(parts) > (most := ops.Concat.INPUTS[-1]):
            parts = [self.concat(parts[at : at + most], axis) for at in range(0, len(parts), most)]
        op = ops.Concat(axis=_axis(axis, self.shape(parts[0])))
        return self.add(op, *parts) if len(parts) > 1 else parts[0]

    def split(self, x: Tensor, parts: int | Sequence[int], axis: int) -> list[Tensor]:
        """Into so many equal parts, or parts of those sizes, of which one may be -1."""
        length = self.shape(x)[axis]
        refusals.within(
            parts if isinstance(parts, int) else len(parts), length, "parts of one value"
        )
        sizes = [-(-length // parts)] * parts if isinstance(parts, int) else list(parts)
        sizes = [length - sum(sizes) - 1 if size < 0 else size for size in sizes]
        return [
            self.take(x, each, axis)
            for each in np.split(np.arange(length), np.cumsum(sizes[:-1], dtype=int))
        ]

    def repeat(self, x: Tensor, times: int, axis: int, tile: bool = False) -> Tensor:
        check_size([math.prod(self.shape(x)) * times])
        line = np.arange(self.shape(x)[axis])
        return (
            x
            if times == 1
            else self.take(x, np.tile(line, times) if tile else line.repeat(times), axis)
        )

    def pad(self, x: Tensor, widths: ArrayLike, value: float = 0, mode: Any = "constant") -> Tensor:
        """`widths` has a row for each axis. `mode` is NumPy's. A negative width crops."""
        widths = np.reshape(widths, (len(self.shape(x)), 2))
        check_size([math.prod((widths.clip(0).sum(1) + self.shape(x)).tolist())])
        for axis, (length, width) in enumerate(zip(self.shape(x), widths, strict=True)):
            line = np.arange(length)[max(-width[0], 0) : length + min(width[1], 0)]
            line = line if mode == "constant" else np.pad(line, width.clip(0), mode)
            x = x if np.array_equal(line, range(length)) else self.take(x, line, axis)
        padding = (widths.clip(0) * (mode == "constant")).ravel().tolist()
        return self.add(ops.Pad(padding=padding, value=value), x) if any(padding) else x

    def quantize(self, x: Tensor, to: Quantization) -> Tensor:
        return self.add(ops.Quantize(to=to), x)

    def activate(self, x: Tensor, function: str, axis: int = -1, **settings: float) -> Tensor:
        if (op := ops.activation(function, **settings)) is None:
            raise ValueError(f"with the activation {refusals.printable(function)}")
        if function == "linear":
            return x
        if not isinstance(x, str) and op.ELEMENTWISE:
            return op.forward({}, real(x))
        return self.add(op, x) if op.ELEMENTWISE else self.along(x, axis, op)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        low, high = max(low, -LARGEST), min(high, LARGEST)
        if low == 0 and high in (6, LARGEST):
            return self.activate(x, "relu6" if high == 6 else "relu")
        return self.activate(x, "clip", alpha=low, beta=high)

    def extreme(self, function: Literal["maximum", "minimum"], a: Tensor, b: Tensor) -> Tensor:
        for x, limit in ((a, b), (b, a)):
            if not isinstance(limit, str) and real(limit).size == 1:
                value = real(limit).item()
                return self.clip(
                    x, *((value, np.inf) if function == "maximum" else (-np.inf, value))
                )
        return self.combine(ops.Extreme(function=function), a, b)

    def prelu(self, x: Tensor, alpha: Tensor) -> Tensor:
        """`alpha` broadcasts to `x`."""
        shape = self.shape(x)
        slopes = compact(np.broadcast_to(self.constant(alpha), shape))
        if slopes.size == 1:
            return self.activate(x, "leaky_relu", alpha=slopes.item())
        if slopes.size in slopes.shape:
            return self.along(x, slopes.shape.index(slopes.size), ops.PRelu(), alpha=slopes.ravel())
        negative = self.combine(ops.Multiply(), self.clip(x, -np.inf, 0), slopes)
        return self.combine(ops.Add(), self.activate(x, "relu"), negative)

    def constant(self, x: Tensor) -> np.ndarray:
        if isinstance(x, str):
            raise ValueError("with weights or settings that are computed")
        return real(x)

    def along(self, x: Tensor, axis: int, op: ops.AnyOp, **weights: Weight | None) -> Tensor:
        """An operator that works along the last axis, along any."""
        return self.move_axis(self.add(op, self.move_axis(x, axis, -1), **weights), -1, axis)

    def combine(self, op: ops.AnyOp, *operands: Tensor) -> Tensor:
        """An elementwise operator, with NumPy's broadcasting."""
        check_size(np.broadcast_shapes(*map(self.shape, operands)))
        if not any(isinstance(x, str) for x in operands):
            return op.forward({}, *map(real, operands))  # type: ignore[arg-type]
        rank = max(len(self.shape(x)) for x in operands)
        aligned = (
            self.reshape(x, (1,) * (rank - len(self.shape(x))) + self.shape(x)) for x in operands
        )
        return self.add(op, *aligned)

    def affine(self, x: Tensor, gain: ArrayLike = 1, offset: ArrayLike = 0) -> Tensor:
        """`x * gain + offset`, for constants that broadcast to it."""
        gains, offsets = (compact(np.asarray(each, np.float64)) for each in (gain, offset))
        if all(each.size == math.prod(each.shape[-1:]) for each in (gains, offsets)):
            op = ops.Scale(gain=gains.ravel().tolist(), offset=offsets.ravel().tolist())
            return x if op == ops.Scale() else self.add(op, x)
        x = x if (gains == 1).all() else self.combine(ops.Multiply(), x, gains)
        return self.combine(ops.Add(), x, offsets) if offsets.any() else x

    def divide(self, x: Tensor, by: Tensor) -> Tensor:
        inverse = self.activate(by, "reciprocal") if isinstance(by, str) else 1 / real(by)
        return self.combine(ops.Multiply(), x, inverse)

    def reduce(self, x: Tensor, function: str, axes: ArrayLike, keep: bool) -> Tensor:
        """`function` is mean, max, min or sum."""
        shape = self.shape(x)
        chosen = sorted({_axis(axis, shape) for axis in np.ravel(axes).tolist()})
        if not isinstance(x, str):
            return getattr(np, function)(real(x), tuple(chosen), keepdims=keep)
        op, sign = (
            ops.Reduce(function="mean" if function in ("mean", "sum") else "max", axes=chosen),
            -1 if function == "min" else 1,
        )
        count = math.prod(shape[axis] for axis in chosen) if function == "sum" else 1
        y = self.affine(self.add(op, self.affine(x, sign)), sign * count)
        return y if keep else self.reshape(y, [n for a, n in enumerate(shape) if a not in chosen])

    def resize(
        self, x: Tensor, size: Sequence[int], alignment: Alignment, nearest: bool = False
    ) -> Tensor:
        """Of (1, rows, columns, channels). The nearest position is TensorFlow's."""
        check_size([*size, self.map_shape(x)[2]])
        if not nearest:
            return self.on_map(x, ops.Resize(size=size, alignment=alignment))
        for axis, (old, new) in enumerate(zip(self.map_shape(x), size, strict=False), 1):
            at = coordinates(old, new, alignment) + 0.5 * (alignment != "asymmetric")
            x = self.take(x, np.floor(at + 1e-6).clip(0, old - 1), axis)
        return x

    def depth_to_space(self, x: Tensor, block: Sequence[int], groups: int = 1) -> Tensor:
        """The channels of the map run by group, by row of a block, and by its column."""
        rows, columns, _ = self.map_shape(x)
        blocks = self.transpose(
            self.reshape(x, (rows, columns, groups, *block, -1)), (0, 3, 1, 4, 2, 5)
        )
        return self.reshape(blocks, (1, rows * block[0], columns * block[1], -1))

    def space_to_depth(self, x: Tensor, block: int) -> Tensor:
        rows, columns, channels = self.map_shape(x)
        blocks = self.reshape(x, (rows // block, block, columns // block, block, channels))
        return self.reshape(
            self.transpose(blocks, (0, 2, 1, 3, 4)), (1, rows // block, columns // block, -1)
        )

    def on_map(self, x: Tensor, op: ops.AnyOp, **weights: Weight | None) -> Tensor:
        """An operator on maps, for a tensor of the shape (1, rows, columns, channels)."""
        y = self.add(op, self.reshape(x, self.map_shape(x)), **weights)
        return self.reshape(y, (1, *self.shape(y)))

    def top_tokens(self, x: Tensor, ranked: Tensor, count: int) -> Tensor:
        """Of two tensors of the shape (1, rows, columns, channels)."""
        y = self.add(
            ops.TopTokens(count=count), *(self.reshape(m, self.map_shape(m)) for m in (x, ranked))
        )
        return self.reshape(y, (1, *self.shape(y)))

    def pin(self, x: Tensor, shape: Shape) -> Tensor:
        """The same tensor, held as a map of that shape from here on."""
        return self.reshape(self.add(ops.Identity(), self.reshape(x, shape)), self.shape(x))

    def enter(self, name: str) -> Tensor:
        """An input. A picture is held with its channels last, whatever its file does."""
        end = TensorSpec(name=name, shape=self.shape(name))
        if end.layout != "chw":
            return self.pin(name, map_shape(end.shape)) if end.layout else name
        return self.move_axis(self.pin(self.move_axis(name, 1, -1), end.picture), -1, 1)

    def map_shape(self, x: Tensor) -> Shape:
        if len(shape := self.shape(x)) != 4 or shape[0] != 1:
            raise ValueError(f"on the shape {shape}, which is not that of one map")
        return shape[1:]

    def window(self, x: Tensor, size: Any, stride: Any, same: bool, dilation: Any = 1) -> Window:
        """With TensorFlow's `same` padding, or none."""
        size, stride, dilation = (
            np.broadcast_to(each, 2).tolist() for each in (size, stride, dilation)
        )
        plain = Window(size=size, stride=stride, dilation=dilation)
        return (
            Window.same(self.map_shape(x), plain.size, plain.stride, plain.dilation)
            if same
            else plain
        )

    def conv(self, x: Tensor, kernel: Weight, bias: Weight | None, window: Window) -> Tensor:
        """`kernel` is (rows, columns, inputs of one group, outputs)."""
        if self.shape(x)[0] > 1 and window.stride[0] == 1 and not any(window.padding[:2]):
            return self._stacked(x, lambda tall: self.conv(tall, kernel, bias, window))
        channels, (_, _, depth, outputs) = self.map_shape(x)[2], kernel.shape
        op: ops.Conv | ops.DepthwiseConv
        if depth == channels:
            op = ops.Conv(channels=outputs, window=window, bias=bias is not None)
        elif depth == 1 and outputs % channels == 0:
            op = ops.DepthwiseConv(
                multiplier=outputs // channels, window=window, bias=bias is not None
            )
            kernel = moved(kernel, lambda array: array.reshape(*window.size, channels, -1))
        else:
            groups = channels // depth
            kernels, biases = (
                self.split(w, groups, -1) if w is not None else [None] * groups
                for w in (kernel, bias)
            )
            parts: Any = zip(self.split(x, groups, -1), kernels, biases, strict=True)
            return self.concat([self.conv(*part, window) for part in parts], -1)  # type: ignore[call-arg]
        return self.on_map(x, op, kernel=kernel, bias=bias)

    def _stacked(self, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
        """Several maps as one tall one, less the rows whose windows would span two of them."""
        count, rows, *rest = self.shape(x)
        y = layer(self.reshape(x, (1, count * rows, *rest)))
        kept = np.add.outer(rows * np.arange(count), range(self.shape(y)[1] - (count - 1) * rows))
        return self.reshape(self.take(y, kept, 1), (*kept.shape, *self.shape(y)[2:]))

    def space_to_batch(self, x: Tensor, block: Sequence[int], padding: ArrayLike) -> Tensor:
        """As TensorFlow's, which its converter can leave around a dilated convolution."""
        x = self.pad(x, [0, 0, *np.ravel(padding), 0, 0])
        (batch, *sides, channels), end = self.shape(x), 2 * len(block) + 1
        pairs = np.stack([np.floor_divide(sides, block), block], 1)
        x = self.reshape(x, (batch, *pairs.ravel(), channels))
        x = self.transpose(x, (*range(2, end, 2), 0, *range(1, end, 2), end))
        return self.reshape(x, (-1, *pairs[:, 0], channels))

    def batch_to_space(self, x: Tensor, block: Sequence[int], crops: ArrayLike) -> Tensor:
        (_, *sides, channels), rank = self.shape(x), len(block)
        pairs = (axis for n in range(rank) for axis in (rank + 1 + n, n))
        x = self.transpose(self.reshape(x, (*block, -1, *sides, channels)), (rank, *pairs, -1))
        x = self.reshape(x, (-1, *np.multiply(sides, block), channels))
        return self.pad(x, [0, 0, *-np.ravel(crops), 0, 0])

    def transposed_conv(
        self,
        x: Tensor,
        kernel: Weight,
        bias: Weight | None,
        stride: Sequence[int],
        crop: Sequence[int],
        size: Sequence[int],
    ) -> Tensor:
        """A convolution for each phase of the stride, whose outputs then take turns.

        `kernel` is as for `conv`. The result has `size`, and begins `crop` into the whole.
        """
        shape, outputs = self.map_shape(x), kernel.shape[3]
        groups, taps = (
            shape[2] // kernel.shape[2],
            [-(-k // s) for k, s in zip(kernel.shape, stride, strict=False)],
        )
        check_size([*taps, *stride, *kernel.shape[2:]])
        down, along = (
            np.arange(t * s).reshape(t, s)[::-1] for t, s in zip(taps, stride, strict=True)
        )

        def by_phase(array: np.ndarray, mode: Any = "edge") -> np.ndarray:
            spare = [
                (0, index.size - k) for index, k in zip((down, along), array.shape, strict=False)
            ]
            spread = np.pad(array, [*spare, (0, 0), (0, 0)], mode)[down][:, :, along]
            grouped = spread.reshape(*spread.shape[:5], groups, -1).transpose(0, 2, 4, 5, 1, 3, 6)
            return grouped.reshape(*grouped.shape[:3], -1)

        if isinstance(kernel, Quantized):
            kernel = replace(
                moved(kernel, by_phase), integers=by_phase(kernel.integers, "constant")
            )  # type: ignore[type-var]
        else:
            kernel = by_phase(kernel, "constant")
        if bias is not None:
            bias = moved(
                bias,
                lambda b: np.tile(
                    b.reshape(groups, 1, outputs // groups), (1, math.prod(stride), 1)
                ).ravel(),
            )
        after = [
            max(-(-(c + n) // s) - side, 0)
            for c, n, s, side in zip(crop, size, stride, shape, strict=False)
        ]
        window = Window(size=taps, padding=(taps[0] - 1, after[0], taps[1] - 1, after[1]))
        y = self.depth_to_space(self.conv(x, kernel, bias, window), stride, groups)
        return self.index(
            y, [slice(None), *(slice(c, c + n) for c, n in zip(crop, size, strict=True))]
        )

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """As NumPy's."""
        if not isinstance(b, str) and math.prod(b.shape[:-2]) == 1:
            kernel = moved(
                b, lambda array: array.reshape(array.shape[-2:] if array.ndim > 1 else (-1, 1))
            )
            y = self.dense(a, kernel)
            return y if len(b.shape) > 1 else self.reshape(y, self.shape(y)[:-1])
        if not isinstance(a, str) and len(a.shape) == 2:
            return self.move_axis(
                self.dense(self.move_axis(b, -2, -1), moved(a, np.transpose)), -1, -2
            )
        if min(ranks := [len(self.shape(x)) for x in (a, b)]) < 2:
            raise ValueError("of two computed vectors")
        sides = [
            self.reshape(x, (1,) * (max(ranks) - n) + self.shape(x))
            for x, n in zip((a, b), ranks, strict=True)
        ]
        for axis, length in enumerate(np.broadcast_shapes(*(self.shape(x)[:-2] for x in sides))):
            sides = [self.repeat(x, length // self.shape(x)[axis], axis) for x in sides]
        return self.add(ops.MatMul(), *sides)

    def einsum(self, equation: str, a: Tensor, b: Tensor) -> Tensor:
        """Of two operands, as a matrix product."""
        if not (
            match := re.fullmatch(
                r"([a-zA-Z.]+),([a-zA-Z.]+)->([a-zA-Z.]+)", equation.replace(" ", "")
            )
        ):
            raise ValueError(f"with the equation {refusals.printable(equation)}")
        unnamed = "012345"[: len(self.shape(a)) - len(match[1]) + 3]
        first, second, result = (part.replace("...", unnamed) for part in match.groups())
        lengths = dict(zip(first + second, self.shape(a) + self.shape(b), strict=True))
        shared = [axis for axis in first if axis in second and axis in result]
        summed = [axis for axis in first if axis not in result]
        rows, columns = ([x for x in own if x not in shared + summed] for own in (first, second))

        def arranged(x: Tensor, axes: str, *groups: list[str]) -> Tensor:
            x = self.transpose(x, [axes.index(axis) for group in groups for axis in group])
            return self.reshape(x, [math.prod(map(lengths.__getitem__, g)) for g in groups])

        leading = [[axis] for axis in shared or rows[:-1]]
        product = self.matmul(
            arranged(a, first, *leading, rows if shared else rows[-1:], summed),
            arranged(b, second, *leading[: len(shared)], summed, columns),
        )
        axes = shared + rows + columns
        y = self.reshape(product, [lengths[axis] for axis in axes])
        return self.transpose(y, [axes.index(axis) for axis in result])

    def dense(self, x: Tensor, kernel: Weight, bias: Weight | None = None) -> Tensor:
        """Along the last axis, with an (inputs, outputs) kernel."""
        (*positions, depth), (_, outputs) = self.shape(x), kernel.shape
        op: ops.Conv | ops.Dense = ops.Dense(channels=outputs, bias=bias is not None)
        if math.prod(positions) > 1:
            op = ops.Conv(channels=outputs, bias=bias is not None)
            kernel = moved(kernel, lambda array: array[None, None])
        rows = self.reshape(x, (-1, [1, *positions][-1], depth))
        return self.reshape(self.add(op, rows, kernel=kernel, bias=bias), (*positions, outputs))


def _axis(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"along the axis {axis} of the shape {shape}")
    return int(axis) % len(shape)


def check_size(shape: Sequence[int]) -> None:
    refusals.within(math.prod(shape), refusals.MAX_ELEMENTS, "values in one tensor")
