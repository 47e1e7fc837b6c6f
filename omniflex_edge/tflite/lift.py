"""An int8 .tflite classifier as a network that keeps the file's own integers.

Every rounding step of the file stays a layer, so that the C library can give the file's outputs.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from omniflex_edge.graph import IMAGE, PIXELS, Floats, Grid, Network, Quantization, Shape, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import foreign, multipliers
from omniflex_edge.tflite.read import Operator, Subgraph, Tensor

_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_CASTS = ("QUANTIZE", "DEQUANTIZE")
_ACTIVATIONS: dict[str, ops.Activation] = {"NONE": "linear", "RELU": "relu", "RELU6": "relu6"}


@dataclass(frozen=True)
class Lifted:
    network: Network
    input: Grid
    """What the file takes each input byte, less 128, to mean."""
    tensors: dict[str, int]
    """The file's tensor that holds each node's result, for the nodes that have one."""


def lift(subgraph: Subgraph, name: str = "the model") -> Lifted:
    """The layers up to the logits. `name` stands for the file in error messages."""
    try:
        with np.errstate(all="ignore"):
            return _lift(subgraph)
    except ValueError as error:
        cause = error if isinstance(error, InputError) else foreign.reason(error)
        raise InputError(f"{name} cannot be imported: {cause}") from None


def grid(tensor: Tensor) -> Grid:
    """The grid of an activation. A uint8 one is the int8 one whose integers are 128 lower."""
    if tensor.dtype not in ("int8", "uint8"):
        raise ValueError(f"on {tensor.dtype} values")
    zero_point = tensor.zero_point - 128 * (tensor.dtype == "uint8")
    if len(tensor.scales) != 1 or not 0 < tensor.scales[0] < np.inf or abs(zero_point + 0.5) > 128:
        raise ValueError("without a valid scale and zero point")
    return Grid(8, float(tensor.scales[0]), zero_point)


def _lift(subgraph: Subgraph) -> Lifted:
    if (len(subgraph.inputs), len(subgraph.outputs)) != (1, 1):
        raise InputError(
            f"it has {len(subgraph.inputs)} inputs and {len(subgraph.outputs)} outputs, "
            "and a classifier has one of each"
        )
    foreign.within(len(subgraph.operators), foreign.MAX_LAYERS, "operators")
    (image,), logits = subgraph.inputs, _logits(subgraph)
    operators = _leading_to(logits, subgraph)
    _check_integers(list(operators.values()))
    shape = _as_image(image, operators)
    if any(image.dynamic_axes) or (len(shape) == 4 and shape[0] != 1):
        raise InputError("it does not take one image of a fixed size")
    lifter, refusals = _Lifter(image, _shape(shape)), foreign.Refusals()
    for place, op in operators.items():
        try:
            lifter.add(op)
        except ValueError as error:
            refusals.add(f"{op.name} {foreign.reason(error)}".strip(), f"operator {place}")
            lifter.skip(op)
    refusals.check()
    if len(shape) != 4:
        raise InputError(f"its input has the shape {image.shape}, which is not that of an image")
    return lifter.finish(logits)


def _logits(subgraph: Subgraph) -> Tensor:
    """The tensor before the final softmax or sigmoid, and before any change of type."""
    makers = {op.output: op for op in subgraph.operators if op.outputs and op.inputs}
    tensor, squashed = subgraph.outputs[0], False
    while op := makers.pop(tensor, None):
        softmax = op.name == "SOFTMAX" and op.options.beta == 1 and 1 < tensor.depth == tensor.size
        if not squashed and (softmax or (op.name == "LOGISTIC" and tensor.size == 1)):
            squashed = True
        elif op.name not in (*_CASTS, *_RESHAPES):
            break
        tensor = op.data
    return tensor


def _leading_to(tensor: Tensor, subgraph: Subgraph) -> dict[int, Operator]:
    """By their place in the file. What only works out a RESHAPE's shape is left out."""
    wanted, found = {tensor}, {}
    for place, op in reversed(list(enumerate(subgraph.operators))):
        if wanted.intersection(op.outputs):
            found[place] = op
            wanted.update(op.inputs[:1] if op.name in _RESHAPES else op.inputs)
    return dict(sorted(found.items()))


def _check_integers(operators: list[Operator]) -> None:
    weighted = [op for op in operators if op.macs and op.data.shape]
    types = {op.data.dtype for op in weighted}
    if types and "int8" not in types:
        raise InputError(
            f"it computes in {' and '.join(sorted(types))}, not in int8. Import the Keras file "
            "that it was made from, or convert that with full int8 quantization"
        )


def _as_image(image: Tensor, operators: dict[int, Operator]) -> tuple[int, ...]:
    """The input's shape, or for an input without channels the shape that the model gives it."""
    reshaped = (op.output for op in operators.values() if op.name in _RESHAPES)
    maps = (t.shape for t in (image, *reshaped) if len(t.shape) == 4 and t.size == image.size)
    return next(maps, (*image.shape, 1))


def _shape(lengths: tuple[int, ...]) -> Shape:
    *rows, columns, channels = 1, 1, *lengths
    return math.prod(rows), columns, channels


@dataclass(frozen=True)
class _Value:
    """A tensor: the integers of a node, and any padding that its reader has still to add."""

    node: str
    padding: tuple[int, ...] = (0, 0, 0, 0)


class _Lifter:
    """Methods raise a `ValueError` whose text can follow the operator's name."""

    def __init__(self, image: Tensor, shape: Shape) -> None:
        self._builder = Builder(shape)
        self._values = {image: _Value(IMAGE)}
        self._input = image
        self._arrays: dict[str, Floats] = {}
        self._quantization = Quantization({IMAGE: PIXELS}, {})
        self._tensors: dict[str, int] = {}

    def add(self, op: Operator) -> None:
        match op.name:
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                value = self._convolution(op)
            case "FULLY_CONNECTED":
                value = self._dense(op)
            case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                value = self._pool(op, self._window(op, self._map(op.data)))
            case "MEAN" | "REDUCE_MAX":
                value = self._reduce(op)
            case "ADD" | "SUB" | "MUL":
                value = self._arithmetic(op)
            case "CONCATENATION":
                value = self._concatenate(op)
            case "PAD":
                value = self._pad(op)
            case "RELU" | "RELU6":
                value = self._scale(op.data, op.output, activation=_ACTIVATIONS[op.name])
            case "QUANTIZE" if op.data.dtype == "float32" and self._value(op.data).node == IMAGE:
                value, self._input = self._value(op.data), op.output
            case "QUANTIZE":
                value = self._scale(op.data, op.output)
            case name if name in _RESHAPES:
                value = _Value(self._unpadded(op.data))
            case "SOFTMAX":
                raise ValueError("other than last, over the classes and with a beta of 1")
            case "LOGISTIC":
                raise ValueError("other than last and with a single output")
            case _:
                raise ValueError("")
        self._values[op.output] = value
        # A length that the file leaves open is stored as 1, whatever it turns out to be.
        if math.prod(self._shape(op.output)) != op.output.size and not op.output.dynamic_axes:
            raise ValueError("whose output has another shape than its inputs give")
        if value.node != IMAGE and not any(value.padding):
            self._tensors.setdefault(value.node, op.output.index)

    def skip(self, op: Operator) -> None:
        """Stand in for a refused operator's results, so that those after it can be judged too."""
        for tensor in op.outputs:
            name = f"skipped{tensor.index}"
            self._builder.shapes[name] = _shape(tensor.shape)
            self._quantization.grids[name] = PIXELS
            self._values[tensor] = _Value(name)

    def finish(self, logits: Tensor) -> Lifted:
        node = self._node(logits)
        if self._builder.shapes[node] == (1, 1, 1):
            # The sigmoid of z is the second probability of the softmax of (0, z).
            op, kernel = ops.Dense(channels=2), np.array([[0.0, 1.0]])
            self._weighted(op, logits, logits, kernel, np.full(2, 1 / 127), np.zeros(2))
        elif node != self._builder.last or node == IMAGE:
            raise InputError("its output does not come from its last layer")
        graph = self._builder.graph()
        foreign.check_size(graph)
        network = Network(graph, self._arrays, self._quantization)
        return Lifted(network, grid(self._input), self._tensors)

    def _convolution(self, op: Operator) -> _Value:
        shape = self._map(op.data)
        if op.options.dilation != (1, 1):
            raise ValueError("with dilation")
        window = self._window(op, shape)
        padding = tuple(np.add(window.padding, self._value(op.data).padding).tolist())
        window = window.model_copy(update={"padding": padding})
        channels, activation = op.output.depth, _activation(op)
        kernel, scales, bias = _weights(op, 0 if op.name == "CONV_2D" else 3)
        layer: ops.Conv | ops.DepthwiseConv
        if op.name == "DEPTHWISE_CONV_2D":
            multiplier = channels // shape[2]
            layer = ops.DepthwiseConv(window=window, multiplier=multiplier, activation=activation)
            kernel = kernel.reshape(*window.size, shape[2], multiplier)
        elif kernel.shape[3] == shape[2]:
            layer = ops.Conv(window=window, channels=channels, activation=activation)
            kernel = kernel.transpose(1, 2, 3, 0)
        else:
            raise ValueError("with groups")
        return self._weighted(layer, op.data, op.output, kernel, scales, bias)

    def _dense(self, op: Operator) -> _Value:
        if op.options.shuffled:
            raise ValueError("with shuffled weights")
        kernel, scales, bias = _weights(op, 0)
        channels, depth = kernel.shape
        shape = self._builder.shapes[self._unpadded(op.data)]
        layer: ops.Dense | ops.Conv
        if depth == math.prod(shape):
            layer, kernel = ops.Dense(channels=channels, activation=_activation(op)), kernel.T
        elif depth == shape[2]:
            layer = ops.Conv(channels=channels, activation=_activation(op))
            kernel = kernel.T[None, None]
        else:
            raise ValueError("over neither all values nor each position's channels")
        return self._weighted(layer, op.data, op.output, kernel, scales, bias)

    def _pool(self, op: Operator, window: ops.Window) -> _Value:
        kind = ops.AveragePool if op.name == "AVERAGE_POOL_2D" else ops.MaxPool
        # TFLite pools the integers as they are, and requires that they keep their meaning.
        self._values[op.output] = self._append(kind(window=window), op.output, self._node(op.data))
        return self._scale(op.output, op.output, activation=_activation(op))

    def _reduce(self, op: Operator) -> _Value:
        node, rank = self._node(op.data), len(op.data.shape)
        rows, columns, channels = self._builder.shapes[node]
        axes = {axis % rank for axis in _constant(op.inputs[1]).ravel().tolist()} if rank else ()
        if rank - 1 in axes or not op.data.depth == op.output.size == channels:
            raise ValueError("over other axes than the rows and columns")
        if op.name == "MEAN":
            return self._append(ops.Mean(), op.output, node)
        return self._pool(op, ops.Window(size=(rows, columns)))

    def _arithmetic(self, op: Operator) -> _Value:
        first, second = op.inputs[:2]
        if not (first.constant or second.constant):
            if op.name != "ADD" or not self._alike(first, second, op.output):
                raise ValueError("of two computed values" + " of two shapes" * (op.name == "ADD"))
            add = ops.Add(activation=_activation(op))
            return self._append(add, op.output, self._node(first), self._node(second))
        data, constant = (second, first) if first.constant else (first, second)
        on, activation, channels = grid(constant), _activation(op), self._shape(data)[2]
        if constant.size != constant.depth or constant.depth not in (1, channels):
            raise ValueError("by a constant that differs from position to position")
        values = (constant.values.ravel().astype(np.float64) - on.zero_point) * on.scale
        if op.name == "MUL":
            return self._scale(data, op.output, values, 0, activation)
        gain, weight = multipliers.of_sum(grid(data), on, grid(op.output))
        if op.name == "SUB":
            gain, weight = (-gain, weight) if first.constant else (gain, -weight)
        return self._scale(data, op.output, gain, values * weight, activation)

    def _alike(self, first: Tensor, second: Tensor, output: Tensor) -> bool:
        """Whether two values meet element by element, whatever shapes a RESHAPE gave them."""
        return first.size == second.size == output.size and self._shape(first) == self._shape(
            second
        )

    def _concatenate(self, op: Operator) -> _Value:
        if any(t.size != t.depth for t in (*op.inputs, op.output)) or _activation(op) != "linear":
            raise ValueError("of maps")
        return self._append(ops.Concat(), op.output, *map(self._node, op.inputs))

    def _pad(self, op: Operator) -> _Value:
        self._map(op.data)
        widths = _constant(op.inputs[-1])
        if widths.shape != (4, 2) or widths[[0, 3]].any() or widths.min() < 0:
            raise ValueError("of other axes than the rows and columns")
        value = self._value(op.data)
        return replace(value, padding=tuple((widths[1:3].ravel() + value.padding).tolist()))

    def _scale(
        self,
        data: Tensor,
        output: Tensor,
        gain: Floats | float = 1,
        offset: Floats | float = 0,
        activation: ops.Activation = "linear",
    ) -> _Value:
        """`data * gain + offset`. It needs no layer where it leaves every integer as it is."""
        value, before, after = self._value(data), grid(data), grid(output)
        ones = np.ones(self._shape(data)[2])
        kept = multipliers.keeps_integers(ones * gain, ones * offset, activation, before, after)
        if kept and (before == after or value == _Value(IMAGE)):
            return value
        return self._channelwise(data, output, gain, offset, activation)

    def _channelwise(
        self,
        data: Tensor,
        output: Tensor,
        gain: Floats | float = 1,
        offset: Floats | float = 0,
        activation: ops.Activation = "linear",
    ) -> _Value:
        ones = np.ones(self._shape(data)[2])
        kernel, window = ones * gain, ops.Window(padding=self._value(data).padding)
        scales, bias = multipliers.as_kernel(kernel, ones * offset, grid(data), grid(output))
        op = ops.DepthwiseConv(window=window, activation=activation)
        return self._weighted(op, data, output, kernel.reshape(1, 1, -1, 1), scales, bias)

    def _weighted(
        self,
        op: ops.Conv | ops.DepthwiseConv | ops.Dense,
        data: Tensor,
        output: Tensor,
        kernel: Floats,
        scales: Floats,
        bias: Floats,
    ) -> _Value:
        source = self._value(data).node
        if source == IMAGE:
            # The file's real input is `gain * (image - zero)`, which this layer takes in.
            gain, zero = grid(data).scale * 255, (grid(data).zero_point + 128) / 255
            kernel, scales = kernel * gain, scales * gain
            bias = bias - zero * kernel.reshape(-1, len(bias)).sum(0)
            if zero and isinstance(op, ops.Convolution) and any(op.window.padding):
                op = op.model_copy(update={"fill": (zero,) * self._builder.shapes[IMAGE][2]})
        value = self._append(op, output, source)
        self._arrays |= {f"{value.node}_kernel": kernel, f"{value.node}_bias": bias}
        self._quantization.kernel_scales[value.node] = scales
        return value

    def _append(self, op: ops.AnyOp, output: Tensor, *inputs: str) -> _Value:
        on = grid(output)
        name = self._builder.add(f"{op.kind}{len(self._builder.nodes)}", op, *inputs)
        self._quantization.grids[name] = on
        return _Value(name)

    def _value(self, tensor: Tensor) -> _Value:
        if tensor not in self._values:
            raise ValueError("of a constant, or of a value that nothing computes")
        return self._values[tensor]

    def _node(self, tensor: Tensor) -> str:
        """A node that holds the tensor's real values, for a reader that has no weights."""
        if self._value(tensor).node == IMAGE and grid(tensor) != PIXELS:
            self._values[tensor] = self._channelwise(tensor, tensor)
        return self._unpadded(tensor)

    def _unpadded(self, tensor: Tensor) -> str:
        """A node that holds the tensor's integers, for a reader that cannot pad."""
        if any(self._value(tensor).padding):
            self._values[tensor] = self._channelwise(tensor, tensor)
        return self._values[tensor].node

    def _shape(self, tensor: Tensor) -> Shape:
        value = self._value(tensor)
        shape = self._builder.shapes[value.node]
        return ops.Window(padding=value.padding).output_shape(shape, shape[2])

    def _map(self, tensor: Tensor) -> Shape:
        if tensor.shape[1:] != self._shape(tensor):
            raise ValueError("after a RESHAPE that rearranges a map")
        return self._shape(tensor)

    @staticmethod
    def _window(op: Operator, shape: Shape) -> ops.Window:
        if op.options.padding == "same":
            return ops.Window.same(shape, op.options.window, op.options.stride)
        return ops.Window(size=op.options.window, stride=op.options.stride)


def _activation(op: Operator) -> ops.Activation:
    if op.options.activation not in _ACTIVATIONS:
        raise ValueError(f"with the activation {op.options.activation}")
    return _ACTIVATIONS[op.options.activation]


def _constant(tensor: Tensor) -> np.ndarray:
    if not tensor.constant or tensor.dtype not in ("int32", "int64"):
        raise ValueError("with settings that are not constant integers")
    return tensor.values.astype(np.int64)


def _weights(op: Operator, axis: int) -> tuple[Floats, Floats, Floats]:
    """The real kernel in the file's layout, its scale for each channel, and the real bias."""
    on, kernel, bias = grid(op.data), op.inputs[1], op.inputs[2] if op.inputs[2:] else None
    channels = kernel.shape[axis]
    if not kernel.constant or kernel.dtype != "int8" or kernel.zero_points.any():
        raise ValueError("whose weights are not symmetric int8 constants")
    if len(kernel.scales) not in (1, channels) or not (kernel.scales > 0).all():
        raise ValueError("without a valid scale for its weights")
    if channels != op.output.depth or (bias and bias.size != channels):
        raise ValueError("whose weights do not suit its output")
    scales = multipliers.of_kernel(np.ones(channels) * kernel.scales, on, grid(op.output))
    real = np.moveaxis(np.moveaxis(kernel.values, axis, -1) * scales, -1, axis)
    return real, scales, (_constant(bias).ravel() if bias else 0) * scales * on.scale
