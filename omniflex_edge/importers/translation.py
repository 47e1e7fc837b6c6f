"""What every importer writes its layers with: tensors in the file's own shapes, at a batch of 1.

Nothing here looks at more than one layer. The transposes and reshapes that this leaves cancel in
`graph.passes`. Methods raise a `ValueError` that says what is unsupported.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.graph import Network, Quantization, Quantized, Shape, Weight, Window, ops
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.quantization import compact, moved, real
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
            return np.concatenate([real(x) for x in parts], axis)  # type: ignore[arg-type]
        op = ops.Concat(axis=_axis(axis, self.shape(parts[0])))
        return self.add(op, *parts) if len(parts) > 1 else parts[0]

    def pad(self, x: Tensor, widths: ArrayLike, value: float = 0) -> Tensor:
        """`widths` has a row for each axis."""
        padding = np.ravel(widths).tolist()
        return self.add(ops.Pad(padding=padding, value=value), x) if any(padding) else x

    def quantize(self, x: Tensor, to: Quantization) -> Tensor:
        return self.add(ops.Quantize(to=to), x)

    def activate(self, x: Tensor, function: str, axis: int = -1, **settings: float) -> Tensor:
        if (op := ops.activation(function, **settings)) is None:
            raise ValueError(f"with the activation {refusals.printable(function)}")
        if function == "linear":
            return x
        return self.add(op, x) if op.ELEMENTWISE else self.along(x, axis, op)

    def along(self, x: Tensor, axis: int, op: ops.AnyOp, **weights: Weight | None) -> Tensor:
        """An operator that works along the last axis, along any."""
        return self.move_axis(self.add(op, self.move_axis(x, axis, -1), **weights), -1, axis)

    def combine(self, op: ops.AnyOp, *operands: Tensor) -> Tensor:
        """An elementwise operator, with NumPy's broadcasting."""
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

    def reduce(
        self, x: Tensor, function: Literal["mean", "max"], axes: ArrayLike, keep: bool
    ) -> Tensor:
        shape = self.shape(x)
        chosen = sorted({_axis(axis, shape) for axis in np.ravel(axes).tolist()})
        y = self.add(ops.Reduce(function=function, axes=chosen), x)
        return y if keep else self.reshape(y, [n for a, n in enumerate(shape) if a not in chosen])

    def on_map(self, x: Tensor, op: ops.AnyOp, **weights: Weight | None) -> Tensor:
        """An operator on maps, for a tensor of the shape (1, rows, columns, channels)."""
        y = self.add(op, self.reshape(x, self.map_shape(x)), **weights)
        return self.reshape(y, (1, *self.shape(y)))

    def pin(self, x: Tensor, shape: Shape) -> Tensor:
        """The same tensor, held as a map of that shape from here on."""
        return self.reshape(self.add(ops.Identity(), self.reshape(x, shape)), self.shape(x))

    def map_shape(self, x: Tensor) -> Shape:
        if len(shape := self.shape(x)) != 4 or shape[0] != 1:
            raise ValueError(f"on the shape {shape}, which is not that of one map")
        return shape[1:]

    def window(self, x: Tensor, size: Any, stride: Any, same: bool) -> Window:
        """With TensorFlow's `same` padding, or none."""
        plain = Window(
            size=np.broadcast_to(size, 2).tolist(), stride=np.broadcast_to(stride, 2).tolist()
        )
        return Window.same(self.map_shape(x), plain.size, plain.stride) if same else plain

    def conv(self, x: Tensor, kernel: Weight, bias: Weight | None, window: Window) -> Tensor:
        """`kernel` is (rows, columns, inputs of one group, outputs)."""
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
            raise ValueError("with groups")
        return self.on_map(x, op, kernel=kernel, bias=bias)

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
