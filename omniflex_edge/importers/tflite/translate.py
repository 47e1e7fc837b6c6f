"""A `.tflite` file's operators, one at a time, as the graph's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from omniflex_edge.graph import Quantization, Quantized, Shape, Weight, Window, ops
from omniflex_edge.graph.ops.resize import Alignment
from omniflex_edge.graph.quantization import moved
from omniflex_edge.importers import refusals
from omniflex_edge.importers.translation import Tensor, Translation
from omniflex_edge.tflite import read
from omniflex_edge.tflite.read import Operator, Subgraph

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_MOVES = (
    "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "PAD", "PADV2", "MIRROR_PAD", "SHAPE",
    "GATHER", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "TILE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH",
    "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND",
)  # fmt: skip
_BINARY: dict[str, ops.AnyOp] = {"ADD": ops.Add(), "SUB": ops.Subtract(), "MUL": ops.Multiply()}
_ACTIVATIONS = {"NONE": "linear", "LOGISTIC": "sigmoid"} | {
    name.upper(): name
    for name in (
        "relu",
        "relu6",
        "tanh",
        "hard_swish",
        "elu",
        "abs",
        "exp",
        "log",
        "sqrt",
        "rsqrt",
        "sin",
        "cos",
        "log_softmax",
    )
}
_CLIPS = {"RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}


def quantization(tensor: read.Tensor) -> Quantization:
    """A uint8 value is the int8 one whose integers are 128 lower."""
    if tensor.dtype not in ("int8", "uint8"):
        raise ValueError(f"on {tensor.dtype} values")
    zero_point = tensor.zero_point - 128 * (tensor.dtype == "uint8")
    if len(tensor.scales) != 1 or not 0 < tensor.scales[0] < np.inf or abs(zero_point + 0.5) > 128:
        raise ValueError("without a valid scale and zero point")
    return Quantization(float(tensor.scales[0]), zero_point)


class TfliteTranslation(Translation):
    """The text of a `ValueError` here can follow the operator's name."""

    def __init__(self, inputs: Mapping[str, Shape]) -> None:
        super().__init__(inputs)
        self.rounded: dict[str, read.Tensor] = {}
        """The file's tensor for each node that rounds."""
        self._values: dict[read.Tensor, Tensor] = {}

    def run(self, subgraph: Subgraph, inputs: Sequence[Tensor]) -> dict[read.Tensor, Tensor]:
        """Raises an `InputError` that names every operator that cannot be translated."""
        refused = refusals.Refusals()
        for tensor, value in zip(subgraph.inputs, inputs, strict=True):
            try:
                self._keep(tensor, value)
            except ValueError as error:
                refused.add(f"an input {error}", "the model")
                self._values[tensor] = value
        for place, op in enumerate(subgraph.operators):
            self.label = f"operator {place}"
            try:
                found = self._operator(op)
                for tensor, y in zip(
                    op.outputs, found if isinstance(found, list) else [found], strict=True
                ):
                    self._keep(tensor, self._activated(y, op.options.activation))
            except (ValueError, IndexError) as error:
                refused.add(f"{op.name} {refusals.reason(error)}".strip(), self.label)
                for tensor in op.outputs:  # Stand-ins, so that later operators can be judged too.
                    self._values[tensor] = name = f"refused{tensor.index}"
                    self.draft.shapes[name] = tensor.shape
        refused.check()
        return self._values

    def _keep(self, tensor: read.Tensor, value: Tensor) -> None:
        if not isinstance(value, str):
            self._values[tensor] = value
            return
        # A length that the file leaves open is stored as 1, whatever it turns out to be.
        if not tensor.dynamic_axes:
            if np.prod(self.shape(value)) != tensor.size:
                raise ValueError("whose output has another shape than its inputs give")
            value = self.reshape(value, tensor.shape)
        if tensor.dtype != "float32":
            value = self.computed(self.quantize(value, quantization(tensor)))
            self.rounded[value] = tensor
        self._values[tensor] = value

    def _value(self, tensor: read.Tensor) -> Tensor:
        if tensor in self._values:
            return self._values[tensor]
        if tensor.variable:
            raise ValueError("with stored state")
        if not tensor.constant:
            raise ValueError("of a value that nothing computes")
        is_index = tensor.dtype in ("int32", "int64") and not len(tensor.scales)
        return tensor.values.astype(np.int64) if is_index else _weight(tensor)

    def _integers(self, tensor: read.Tensor) -> np.ndarray:
        """Those that follow from shapes are known by now, like constants."""
        return self.constant(self._value(tensor)).astype(np.int64)

    def _kernel(self, op: Operator, *order: int) -> Weight:
        if isinstance(kernel := self._value(op.inputs[1]), str):
            raise ValueError("whose weights are computed")
        return moved(kernel, lambda array: array.transpose(order))

    def _bias(self, op: Operator, kernel: Weight, place: int = 2) -> Weight | None:
        """An integer one counts in steps of the input times the kernel, whatever its own scale."""
        if len(op.inputs) <= place:
            return None
        if not isinstance(kernel, Quantized) or op.inputs[place].dtype != "int32":
            return self.constant(self._value(op.inputs[place])).ravel()
        step = kernel.scale.ravel().astype(np.float64) * quantization(op.data).scale
        return Quantized(op.inputs[place].values.ravel().astype(np.int32), step)

    def _activated(self, x: Tensor, name: str) -> Tensor:
        return (
            self.clip(x, *_CLIPS[name])
            if name in _CLIPS
            else self.activate(x, _ACTIVATIONS.get(name, name))
        )

    def _operator(self, op: Operator) -> Tensor | list[Tensor]:
        for translate in (self._layer, self._arithmetic, self._move) if op.inputs else ():
            if (found := translate(op)) is not None:
                return found
        raise ValueError("")

    def _layer(self, op: Operator) -> Tensor | None:
        options, same = op.options, op.options.padding == "same"
        match op.name:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                x, kernel = (
                    self._value(op.data),
                    self._kernel(op, *((1, 2, 3, 0) if op.name == "CONV_2D" else (1, 2, 0, 3))),
                )
                window = self.window(x, options.window, options.stride, same, options.dilation)
                return self.conv(x, kernel, self._bias(op, kernel), window)
            case "TRANSPOSE_CONV":
                kernel, size = (
                    self._kernel(op, 1, 2, 3, 0),
                    self._integers(op.inputs[0])[1:3].tolist(),
                )
                crop = (
                    Window.same((*size, 1), options.window, options.stride).padding[::2]
                    if same
                    else (0, 0)
                )
                return self.transposed_conv(
                    self._value(op.data),
                    kernel,
                    self._bias(op, kernel, 3),
                    options.stride,
                    crop,
                    size,
                )
            case "FULLY_CONNECTED":
                if options.shuffled:
                    raise ValueError("with shuffled weights")
                x, kernel = self._value(op.data), self._kernel(op, 1, 0)
                rows = x if options.keep_dims else self.reshape(x, (-1, kernel.shape[0]))
                return self.dense(rows, kernel, self._bias(op, kernel))
            case "BATCH_MATMUL":
                sides = zip(
                    map(self._value, op.inputs), (options.adj_x, options.adj_y), strict=True
                )
                return self.matmul(
                    *(self.move_axis(x, -1, -2) if turned else x for x, turned in sides)
                )
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                x, pool = (
                    self._value(op.data),
                    ops.MaxPool if op.name == "MAX_POOL_2D" else ops.AveragePool,
                )
                return self.on_map(
                    x, pool(window=self.window(x, options.window, options.stride, same))
                )
            case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
                plain: Alignment = "align_corners" if options.align_corners else "asymmetric"
                alignment: Alignment = "half_pixel" if options.half_pixel_centers else plain
                return self.resize(
                    self._value(op.data),
                    self._integers(op.inputs[1]).tolist(),
                    alignment,
                    "NEAREST" in op.name,
                )
        return None

    def _arithmetic(self, op: Operator) -> Tensor | None:
        operands, options = (self._value(each) for each in op.inputs), op.options
        match op.name:
            case name if name in _BINARY:
                return self.combine(_BINARY[name], *operands)
            case name if name in _ACTIVATIONS or name in _CLIPS:
                return self._activated(next(operands), name)
            case name if name in _REDUCTIONS:
                return self.reduce(
                    next(operands),
                    _REDUCTIONS[name],
                    self._integers(op.inputs[1]),
                    options.keep_dims,
                )
            case "REDUCE_PROD":
                axes = tuple(self._integers(op.inputs[1]).ravel())
                return self._integers(op.data).prod(axes, keepdims=options.keep_dims)
            case "MAXIMUM" | "MINIMUM":
                return self.extreme("maximum" if op.name == "MAXIMUM" else "minimum", *operands)
            case "DIV":
                return self.divide(*operands)
            case "PRELU":
                return self.prelu(*operands)
            case "NEG":
                return self.combine(ops.Multiply(), next(operands), np.array(-1))
            case "SQUARE" | "SQUARED_DIFFERENCE":
                x = (
                    next(operands)
                    if op.name == "SQUARE"
                    else self.combine(ops.Subtract(), *operands)
                )
                return self.activate(x, "power", alpha=2)
            case "POW":
                return self.activate(
                    next(operands), "power", alpha=self.constant(next(operands)).item()
                )
            case "LEAKY_RELU":
                return self.activate(next(operands), "leaky_relu", alpha=options.alpha)
            case "GELU":
                return self.activate(next(operands), "gelu_tanh" if options.approximate else "gelu")
            case "SOFTMAX":
                return self.activate(self.affine(next(operands), options.beta), "softmax")
            case "QUANTIZE" | "DEQUANTIZE":
                return next(operands)
        return None

    def _move(self, op: Operator) -> Tensor | list[Tensor] | None:
        if op.name not in (*RESHAPES, *_MOVES):
            return None
        x, options = self._value(op.data), op.options
        numbers, shape = (
            (self._integers(each) for each in op.inputs if each is not op.data),
            self.shape(x),
        )
        match op.name:
            case "CONCATENATION":
                return self.concat([self._value(each) for each in op.inputs], options.axis)
            case "PACK":
                shape = np.expand_dims(np.broadcast_to(0, shape), options.axis).shape
                return self.concat(
                    [self.reshape(self._value(each), shape) for each in op.inputs], options.axis
                )
            case "UNPACK":
                return [self.take(x, at, options.axis) for at in range(len(op.outputs))]
            case "SPLIT":
                return self.split(x, len(op.outputs), next(numbers).item())
            case "SPLIT_V":
                return self.split(x, next(numbers).tolist(), next(numbers).item())
            case "PAD" | "PADV2":
                value = self.constant(self._value(op.inputs[2])).item() if op.inputs[2:] else 0
                return self.pad(x, next(numbers), value)
            case "MIRROR_PAD":
                return self.pad(
                    x, next(numbers), mode="symmetric" if options.symmetric else "reflect"
                )
            case "SHAPE":
                return np.array(shape)
            case "GATHER":
                return self.take(x, next(numbers), options.axis)
            case "SLICE":
                return self.index(
                    x,
                    [slice(at, None if n < 0 else at + n) for at, n in zip(*numbers, strict=True)],
                )
            case "STRIDED_SLICE":
                return self.index(x, [*_slices(options.masks, *numbers)])
            case "TRANSPOSE":
                return self.transpose(x, next(numbers).tolist())
            case "TILE":
                for axis, times in enumerate(next(numbers).tolist()):
                    x = self.repeat(x, times, axis, tile=True)
                return x
            case "DEPTH_TO_SPACE":
                return self.depth_to_space(x, (options.block_size,) * 2)
            case "SPACE_TO_DEPTH":
                return self.space_to_depth(x, options.block_size)
            case "SPACE_TO_BATCH_ND":
                return self.space_to_batch(x, next(numbers).tolist(), next(numbers))
            case "BATCH_TO_SPACE_ND":
                return self.batch_to_space(x, next(numbers).tolist(), next(numbers))
            case "EXPAND_DIMS":
                return self.reshape(
                    x, np.expand_dims(np.broadcast_to(0, shape), next(numbers).item()).shape
                )
            case "RESHAPE" if len(op.inputs) > 1 and op.output.dynamic_axes:
                return self.reshape(x, next(numbers).tolist())
        return self.reshape(x, op.output.shape)


def _slices(masks: tuple[int, ...], *vectors: np.ndarray) -> Iterator[object]:
    for axis, (begin, end, stride) in enumerate(np.transpose(vectors).tolist()):
        no_begin, no_end, shrink, ellipsis, new = (mask >> axis & 1 for mask in masks)
        if ellipsis or new:
            yield ... if ellipsis else None
        else:
            yield (
                begin
                if shrink
                else slice(None if no_begin else begin, None if no_end else end, stride)
            )


def _weight(tensor: read.Tensor) -> Weight:
    if not len(tensor.scales) or tensor.dtype.startswith("float"):
        return tensor.values.astype(np.float64)
    lengths = [-1 if axis == tensor.quantized_axis else 1 for axis in range(len(tensor.shape))]
    scales, zero_points = (each.reshape(lengths) for each in (tensor.scales, tensor.zero_points))
    if not (scales > 0).all():
        raise ValueError("without a valid scale for its weights")
    return Quantized.of(tensor.values, scales, zero_points)
