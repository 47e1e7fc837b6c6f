"""A `.tflite` file's operators, one at a time, as the graph's."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from omniflex_edge.graph import Quantization, Quantized, Shape, Weight, ops
from omniflex_edge.graph.quantization import moved
from omniflex_edge.importers import refusals
from omniflex_edge.importers.translation import Tensor, Translation
from omniflex_edge.tflite import read
from omniflex_edge.tflite.read import Operator, Subgraph

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_BINARY: dict[str, ops.AnyOp] = {"ADD": ops.Add(), "SUB": ops.Subtract(), "MUL": ops.Multiply()}
_ACTIVATIONS = {"NONE": "linear", "RELU": "relu", "RELU6": "relu6", "LOGISTIC": "sigmoid"}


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
                raise ValueError(f"its input is {str(error).removeprefix('on ')}") from None
        for place, op in enumerate(subgraph.operators):
            self.label = f"operator {place}"
            try:
                y = self._operator(op)
                self._keep(op.output, self.activate(y, _function(op.options.activation)))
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
        if not tensor.constant:
            raise ValueError("of a value that nothing computes")
        is_index = tensor.dtype in ("int32", "int64") and not len(tensor.scales)
        return tensor.values.astype(np.int64) if is_index else _weight(tensor)

    def _integers(self, tensor: read.Tensor) -> np.ndarray:
        """Those that follow from shapes are known by now, like constants."""
        if not isinstance(value := self._value(tensor), np.ndarray):
            raise ValueError("with settings that are not constant")
        return value.astype(np.int64)

    def _operator(self, op: Operator) -> Tensor:
        options, x = op.options, self._value(op.data)
        match op.name:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                if options.dilation != (1, 1):
                    raise ValueError("with dilation")
                order = (1, 2, 3, 0) if op.name == "CONV_2D" else (1, 2, 0, 3)
                kernel = moved(_weight(op.inputs[1]), lambda array: array.transpose(order))
                window = self.window(x, options.window, options.stride, options.padding == "same")
                return self.conv(x, kernel, _bias(op, kernel), window)
            case "FULLY_CONNECTED":
                if options.shuffled:
                    raise ValueError("with shuffled weights")
                kernel = moved(_weight(op.inputs[1]), np.transpose)
                rows = x if options.keep_dims else self.reshape(x, (-1, kernel.shape[0]))
                return self.dense(rows, kernel, _bias(op, kernel))
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                pool = ops.MaxPool if op.name == "MAX_POOL_2D" else ops.AveragePool
                window = self.window(x, options.window, options.stride, options.padding == "same")
                return self.on_map(x, pool(window=window))
            case "MEAN" | "REDUCE_MAX":
                axes = self._integers(op.inputs[1])
                return self.reduce(
                    x, "mean" if op.name == "MEAN" else "max", axes, options.keep_dims
                )
            case "ADD" | "SUB" | "MUL":
                return self.combine(_BINARY[op.name], x, self._value(op.inputs[1]))
            case "CONCATENATION":
                return self.concat([self._value(each) for each in op.inputs], options.axis)
            case "PAD":
                return self.pad(x, self._integers(op.inputs[1]))
            case "QUANTIZE" | "DEQUANTIZE":
                return x
            case "SOFTMAX":
                return self.activate(self.affine(x, options.beta), "softmax")
            case "SHAPE":
                return np.array(self.shape(x))
            case "REDUCE_PROD" if isinstance(x, np.ndarray):
                return x.prod(
                    tuple(self._integers(op.inputs[1]).ravel()), keepdims=options.keep_dims
                )
            case "GATHER":
                return self.take(x, self._integers(op.inputs[1]), options.axis)
            case "STRIDED_SLICE":
                return self.index(x, [*_slices(options.masks, *map(self._integers, op.inputs[1:]))])
            case "PACK":
                shape = np.expand_dims(np.broadcast_to(0, self.shape(x)), options.axis).shape
                return self.concat(
                    [self.reshape(self._value(each), shape) for each in op.inputs], options.axis
                )
            case "RESHAPE" if len(op.inputs) > 1 and op.output.dynamic_axes:
                return self.reshape(x, self._integers(op.inputs[1]).tolist())
            case name if name in RESHAPES:
                return self.reshape(x, op.output.shape)
            case name if name in _ACTIVATIONS:
                return self.activate(x, _function(name))
        raise ValueError("")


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


def _function(name: str) -> str:
    return _ACTIVATIONS.get(name, name)


def _weight(tensor: read.Tensor) -> Weight:
    if not tensor.constant:
        raise ValueError("whose weights are computed")
    if not len(tensor.scales) or tensor.dtype.startswith("float"):
        return tensor.values.astype(np.float64)
    lengths = [-1 if axis == tensor.quantized_axis else 1 for axis in range(len(tensor.shape))]
    scales, zero_points = (each.reshape(lengths) for each in (tensor.scales, tensor.zero_points))
    if not (scales > 0).all():
        raise ValueError("without a valid scale for its weights")
    return Quantized.of(tensor.values, scales, zero_points)


def _bias(op: Operator, kernel: Weight) -> Weight | None:
    """An integer one counts in steps of the input times the kernel, whatever scale it is given."""
    if len(op.inputs) < 3:
        return None
    if not isinstance(kernel, Quantized) or op.inputs[2].dtype == "float32":
        return moved(_weight(op.inputs[2]), np.ravel)
    step = kernel.scale.ravel().astype(np.float64) * quantization(op.data).scale
    return Quantized(op.inputs[2].values.ravel().astype(np.int32), step)
