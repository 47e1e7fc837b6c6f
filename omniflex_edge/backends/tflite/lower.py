"""A folded network in TFLite's builtin integer operators."""

import math
from typing import Any

import numpy as np

from omniflex_edge.backends.tflite.attention import attention
from omniflex_edge.backends.tflite.calibration import LOGITS, TfliteCalibration
from omniflex_edge.backends.tflite.operators import PROBABILITIES, Operators
from omniflex_edge.backends.tflite.table import table
from omniflex_edge.backends.tflite.write import ACTIVATIONS, PADDINGS, TensorHandle
from omniflex_edge.graph import IMAGE, PIXELS, Node, Quantization, Shape, Window, ops
from omniflex_edge.support.errors import InputError


def build(calibration: TfliteCalibration, bits: int, tiles: int = 1, logits: bool = False) -> bytes:
    """The file, with activations of `bits` after the feature map, and attention in `tiles` parts.

    Its output is int8 probabilities or, with `logits`, those at the width of the activations.
    """
    return _Lowering(calibration, bits, tiles, logits).build()


class _Lowering:
    def __init__(self, calibration: TfliteCalibration, bits: int, tiles: int, logits: bool) -> None:
        self.network, self.graph = calibration.network, calibration.network.graph
        self.add, self.tiles, self.logits = Operators(calibration), tiles, logits
        self.values: dict[str, TensorHandle] = {}
        self.attention_bits = bits
        # A node's result is wide only if all that follow it can be.
        self.bits: dict[str, int] = {}
        for node in reversed(self.graph.nodes):
            able = isinstance(node.op, ops.Attention | ops.Mean | ops.Concat) or self.is_last_dense(
                node
            )
            readers = [self.bits[reader.name] for reader in self.graph.readers[node.name]]
            self.bits[node.name] = min([bits if able else 8, *readers])

    def build(self) -> bytes:
        graph, add = self.graph, self.add
        image = self.values[IMAGE] = add.writer.activation((1, *graph.input_shape), PIXELS, IMAGE)
        for node in graph.nodes:
            self.values[node.name] = self.lower(node)
        output = self.vector(graph.output)
        if self.logits:
            return add.writer.finish(image, output, "logits")
        return add.writer.finish(image, add.softmax(output, "", PROBABILITIES), "probabilities")

    def lower(self, node: Node) -> TensorHandle:
        add, op, name, source = self.add, node.op, node.name, node.inputs[0]
        shape, bits = self.graph.shapes[source], self.bits[name]
        fused: dict[str, Any] = {}
        if isinstance(op, ops.Activated):
            fused["fusedActivationFunction"] = ACTIVATIONS[op.activation]
        match op:
            case ops.Conv() | ops.DepthwiseConv():
                x, padding = self.padded(self.map(source), op, shape)
                return self.convolve(node, x, op.window, padding=padding, **fused)
            case ops.Dense() if self.is_last_dense(node):
                return add.dense(self.vector(source, bits), name, self.span(name), **fused)
            case ops.Dense():
                # As a 1x1 convolution, it keeps a scale for each output.
                x = add.view(self.values[source], (1, 1, 1, math.prod(shape)))
                return self.convolve(node, x, Window(), padding=PADDINGS["valid"], **fused)
            case ops.Add():
                left, right = map(self.map, node.inputs)
                quant = self.quant(name, max(left.quant.scale, right.quant.scale))
                return add.binary("ADD", left, right, quant, name, **fused)
            case ops.PositionBias():
                x, bias = self.map(source), self.network.weights_of(node)["bias"][None]
                quant = self.quant(name, max(x.quant.scale, float(np.abs(bias).max()) / 127))
                return add.binary("ADD", x, add.constant(bias, 8), quant, name, **fused)
            case ops.MaxPool() | ops.AveragePool():
                return self.pool(op, source, name)
            case ops.Contrast():
                x = self.map(source)
                # On the features' own step the difference is exact.
                quant = Quantization(x.quant.scale, -128)
                return add.binary("SUB", self.pool(op.pool(shape), source), x, quant, name)
            case ops.Attention():
                x, *gate = (self.tokens(each, self.attention_bits) for each in node.inputs)
                y = attention(add, name, x, gate[0] if gate else None, op.heads, self.tiles)
                return y if y.quant.bits == bits else add.quantize(y, self.quant(name))
            case ops.Table():
                return table(add, op, self.map(source), name)
            case ops.Mean():
                x, readers = self.tokens(source, bits), self.graph.readers[name]
                joined = [reader.name for reader in readers if isinstance(reader.op, ops.Concat)]
                quant = self.quant([*joined, name][0])
                return add.apply("MEAN", [x, (1,)], (1, shape[2]), quant, name)
            case ops.Concat() if self.graph.shapes[name][:2] == (1, 1):
                quant, parts = self.quant(name), [self.vector(part, bits) for part in node.inputs]
                parts = [x if x.quant == quant else add.quantize(x, quant) for x in parts]
                return add.concatenate(parts, name)
        raise InputError(f"integer TFLite has no form of this {op.kind} ({node.label or name})")

    def is_last_dense(self, node: Node) -> bool:
        return node.name == self.graph.output and isinstance(node.op, ops.Dense)

    def span(self, name: str) -> str:
        """The name of a value's range. Before a softmax, the lowest logits may saturate."""
        return LOGITS if name == self.graph.output and not self.logits else name

    def quant(self, name: str, step: float = 0.0) -> Quantization:
        return self.add.quant(self.span(name), self.bits[name], step)

    def map(self, name: str) -> TensorHandle:
        return self.add.view(self.values[name], (1, *self.graph.shapes[name]))

    def tokens(self, name: str, bits: int) -> TensorHandle:
        rows, columns, width = self.graph.shapes[name]
        return self.add.view(self.values[name], (1, rows * columns, width), bits)

    def vector(self, name: str, bits: int = 0) -> TensorHandle:
        return self.add.view(self.values[name], (1, math.prod(self.graph.shapes[name])), bits)

    def padded(
        self, x: TensorHandle, op: ops.Convolution, shape: Shape
    ) -> tuple[TensorHandle, int]:
        """A convolution's input, and the padding that is left for the convolution to add."""
        window, writer = op.window, self.add.writer
        if not op.fill and window == Window.same(shape, window.size, window.stride):
            return x, PADDINGS["same"]
        if not any(window.padding):
            return x, PADDINGS["valid"]
        fills = x.quant.round(np.array(op.fill or [0.0]))
        sides = np.array([0, 0, *window.padding, 0, 0], np.int32).reshape(4, 2)
        size = (1, *ops.Pad(padding=window.padding).output_shape(shape))

        def pad(part: TensorHandle, fill: np.ndarray) -> TensorHandle:
            value = writer.constant(fill, [x.quant.scale], x.quant.zero_point)
            inputs: list[TensorHandle | int] = [part, writer.constant(sides), value]
            return writer.apply("PADV2", inputs, (*size[:3], part.shape[3]), x.quant)

        if len(set(fills)) == 1:
            return pad(x, fills[:1]), PADDINGS["valid"]
        plane = (*x.shape[:3], 1)
        planes = [
            pad(writer.apply("SLICE", [x, (0, 0, 0, c), plane], plane, x.quant), fills[c : c + 1])
            for c in range(len(fills))
        ]
        return writer.apply("CONCATENATION", planes, size, x.quant, axis=3), PADDINGS["valid"]

    def convolve(self, node: Node, x: TensorHandle, window: Window, **options: Any) -> TensorHandle:
        shape, name = self.graph.shapes[node.name], node.name
        if isinstance(node.op, ops.DepthwiseConv):
            operator, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", node.op.multiplier
            parameters = self.add.parameters(name, x, (1, *window.size, shape[2]), depthwise=True)
        else:
            operator = "CONV_2D"
            parameters = self.add.parameters(name, x, (shape[2], *window.size, x.shape[3]))
        quant = self.quant(name, self.add.product_step(name, x))
        options |= {"strideH": window.stride[0], "strideW": window.stride[1]}
        return self.add.apply(operator, [x, *parameters], (1, *shape), quant, name, **options)

    def pool(self, op: ops.MaxPool | ops.AveragePool, source: str, name: str = "") -> TensorHandle:
        x, shape, window = self.map(source), self.graph.shapes[source], op.window
        return self.add.apply(
            "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D",
            [x],
            (1, *op.output_shape(shape)),
            x.quant,
            name,
            padding=PADDINGS[str(window.padding_name(shape))],
            filterHeight=window.size[0],
            filterWidth=window.size[1],
            strideH=window.stride[0],
            strideW=window.stride[1],
        )
