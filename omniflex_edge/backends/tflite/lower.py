"""A folded network in TFLite's builtin integer operators."""

import math
from typing import Any

import numpy as np

from omniflex_edge.backends.tflite import moves
from omniflex_edge.backends.tflite.attention import attention, dot_attention, layer_norm
from omniflex_edge.backends.tflite.calibration import LOGITS, TfliteCalibration
from omniflex_edge.backends.tflite.operators import PROBABILITIES, Operators
from omniflex_edge.backends.tflite.table import table
from omniflex_edge.backends.tflite.top_tokens import top_tokens
from omniflex_edge.backends.tflite.write import ACTIVATIONS, PADDINGS, TensorHandle
from omniflex_edge.graph import IMAGE, Node, Quantization, Shape, Window, ops
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.support.errors import InputError

_ONLY_INT8 = ops.PRelu | ops.Resize | ops.TopTokens
_FINE = ops.Table | ops.LayerNorm | ops.DotAttention
"""One int8 scale for all channels is often too coarse for what these read."""
_AFTER_FEATURES = ops.Attention | ops.Mean | ops.Concat


def build(
    calibration: TfliteCalibration,
    bits: int,
    tiles: int = 1,
    logits: bool = False,
    ends: Signature | None = None,
) -> bytes:
    """The file, with attention in `tiles` parts.

    A plain network's activations have `bits` after the feature map; those of any other, all
    through. It has the `ends` given. Without any, it takes an image, and gives the int8 softmax of
    its output or, with `logits`, that output itself.
    """
    return _Lowering(calibration, bits, tiles, logits or bool(ends)).build(ends)


class _Lowering:
    def __init__(self, calibration: TfliteCalibration, bits: int, tiles: int, logits: bool) -> None:
        self.network, self.graph = calibration.network, calibration.network.graph
        self.add, self.tiles, self.logits = Operators(calibration), tiles, logits
        self.values: dict[str, TensorHandle] = {}
        self.attention_bits = bits
        is_plain = not any(isinstance(node.op, _FINE) for node in self.graph.nodes)
        # A node's result is wide only if all that follow it can be.
        self.bits: dict[str, int] = {}
        for node in reversed(self.graph.nodes):
            able = isinstance(node.op, _AFTER_FEATURES) or self.is_last_dense(node)
            if not is_plain:
                able = not isinstance(node.op, _ONLY_INT8) and node.op != ops.Softmax(
                    function="log_softmax"
                )
            readers = [self.bits[reader.name] for reader in self.graph.readers[node.name]]
            self.bits[node.name] = min([bits if able else 8, *readers])

    def build(self, ends: Signature | None) -> bytes:
        graph, add = self.graph, self.add
        given = ends.inputs if ends else [TensorSpec(name=IMAGE, shape=(1, *graph.input_shape))]
        names = ends.identifiers if ends else ([IMAGE], [])
        inputs = {}
        for name, end, own in zip(graph.inputs, given, names[0], strict=True):
            held = add.calibration.inputs[name]
            inputs[own] = self.values[name] = add.writer.activation(end.shape, held, name)
        for node in graph.nodes:
            self.values[node.name] = self.lower(node)
        if ends:
            pairs = zip(graph.outputs, ends.outputs, names[1], strict=True)
            return add.writer.finish(
                inputs, {own: add.view(self.values[x], e.shape) for x, e, own in pairs}
            )
        output = self.vector(graph.output)
        if self.logits:
            return add.writer.finish(inputs, {"logits": output})
        return add.writer.finish(inputs, {"probabilities": add.softmax(output, "", PROBABILITIES)})

    def lower(self, node: Node) -> TensorHandle:
        add, op, name, source = self.add, node.op, node.name, (*node.inputs, node.name)[0]
        shape, bits = self.graph.shapes[source], self.bits[name]
        fused: dict[str, Any] = {}
        if isinstance(op, ops.Activated):
            fused["fusedActivationFunction"] = ACTIVATIONS[op.activation]
        match op:
            case ops.Conv() | ops.DepthwiseConv():
                x, padding = self.padded(self.map(source, bits), op, shape)
                return self.convolve(node, x, op.window, padding=padding, **fused)
            case ops.Dense() if self.is_last_dense(node):
                return add.dense(self.vector(source, bits), name, self.span(name), **fused)
            case ops.Dense():
                # As a 1x1 convolution, it keeps a scale for each output.
                x = add.view(self.values[source], (1, 1, 1, math.prod(shape)), bits)
                return self.convolve(node, x, Window(), padding=PADDINGS["valid"], **fused)
            case ops.Add() | ops.Subtract():
                left, right = (self.map(each, bits) for each in node.inputs)
                quant = self.quant(name, max(left.quant.scale, right.quant.scale))
                return add.binary(op.kind[:3].upper(), left, right, quant, name, **fused)
            case ops.Multiply():
                left, right = (self.map(each, bits) for each in node.inputs)
                quant = self.quant(name, left.quant.scale * right.quant.scale)
                return add.binary("MUL", left, right, quant, name, **fused)
            case ops.Extreme():
                quant = self.quant(name)
                both = [add.quantize(self.map(each, bits), quant) for each in node.inputs]
                return add.apply(
                    op.function.upper(), both, (1, *self.graph.shapes[name]), quant, name
                )
            case ops.PRelu():
                x, alpha = self.map(source), self.network.weights_of(node)["alpha"][None, None]
                return add.apply(
                    "PRELU", [x, add.constant(alpha, 8)], x.shape, self.quant(name), name
                )
            case ops.Constant():
                value = self.network.weights_of(node)["value"][None]
                quant = Quantization.covering(float(value.min()), float(value.max()), bits)
                return TensorHandle(add.constant(value, bits), value.shape, quant)
            case ops.Softmax(function="softmax"):
                x = self.map(source, bits)
                return add.softmax(x, name, PROBABILITIES if bits == 8 else None)
            case ops.Softmax():
                return add.apply(
                    "LOG_SOFTMAX", [self.map(source)], (1, *shape), Quantization(1 / 16, 127), name
                )
            case ops.Reshape():
                return self.values[source]
            case ops.Transpose():
                return moves.transpose(add, op, self.values[source])
            case ops.Gather():
                return moves.gather(add, op, self.map(source))
            case ops.Pad():
                return add.pad(self.map(source), op.padding, op.value, name)
            case ops.Resize():
                x, size = self.map(source), (1, *self.graph.shapes[name])
                style = {
                    "alignCorners": op.alignment == "align_corners",
                    "halfPixelCenters": op.alignment == "half_pixel",
                }
                return add.apply("RESIZE_BILINEAR", [x, op.size], size, x.quant, name, **style)
            case ops.PositionBias():
                x, bias = self.map(source, bits), self.network.weights_of(node)["bias"][None]
                quant = self.quant(
                    name, max(x.quant.scale, float(np.abs(bias).max()) / (2 ** (bits - 1) - 1))
                )
                return add.binary("ADD", x, add.constant(bias, bits), quant, name, **fused)
            case ops.MaxPool() | ops.AveragePool():
                return self.pool(op, source, name)
            case ops.Contrast():
                x = self.map(source)
                # On the features' own step the difference is exact.
                quant = Quantization(x.quant.scale, -128) if x.quant.bits == 8 else x.quant
                return add.binary("SUB", self.pool(op.pool(shape), source), x, quant, name)
            case ops.Attention():
                x, *gate = (self.tokens(each, self.attention_bits) for each in node.inputs)
                y = attention(add, name, x, gate[0] if gate else None, op.heads, self.tiles)
                return self.narrowed(y, name)
            case ops.DotAttention():
                inputs = [self.tokens(each, bits) for each in node.inputs]
                return self.narrowed(dot_attention(add, name, op, inputs, self.tiles), name)
            case ops.LayerNorm():
                w = self.network.weights_of(node)
                return layer_norm(add, name, op, w, self.tokens(source, bits))
            case ops.TopTokens():
                tokens, ranked = (self.tokens(each, 8) for each in node.inputs)
                return top_tokens(add, name, tokens, ranked, op.count)
            case ops.Table():
                return table(add, op, self.map(source, bits), name)
            case ops.Mean():
                return add.apply(
                    "MEAN", [self.tokens(source, bits), (1,)], (1, shape[2]), self.quant(name), name
                )
            case ops.Concat() if self.graph.shapes[name][:2] == (1, 1):
                return add.concatenate(
                    [add.quantize(self.vector(x, bits), self.quant(name)) for x in node.inputs],
                    name,
                )
            case ops.Concat():
                parts = [add.quantize(self.map(x, bits), self.quant(name)) for x in node.inputs]
                return add.concatenate(parts, name, op.axis + 1)
        raise InputError(f"integer TFLite has no form of this {op.kind} ({node.label or name})")

    def narrowed(self, x: TensorHandle, name: str) -> TensorHandle:
        return x if x.quant.bits == self.bits[name] else self.add.quantize(x, self.quant(name))

    def is_last_dense(self, node: Node) -> bool:
        return node.name == self.graph.output and isinstance(node.op, ops.Dense)

    def span(self, name: str) -> str:
        """The name of a value's range. Before a softmax, the lowest logits may saturate."""
        readers = self.graph.readers[name]
        if len(readers) == 1 and isinstance(readers[0].op, ops.Concat):
            return self.span(readers[0].name)
        return LOGITS if name == self.graph.output and not self.logits else name

    def quant(self, name: str, step: float = 0.0) -> Quantization:
        return self.add.quant(self.span(name), self.bits[name], step)

    def map(self, name: str, bits: int = 0) -> TensorHandle:
        return self.add.view(self.values[name], (1, *self.graph.shapes[name]), bits)

    def tokens(self, name: str, bits: int) -> TensorHandle:
        rows, columns, width = self.graph.shapes[name]
        return self.add.view(self.values[name], (1, rows * columns, width), bits)

    def vector(self, name: str, bits: int = 0) -> TensorHandle:
        return self.add.view(self.values[name], (1, math.prod(self.graph.shapes[name])), bits)

    def padded(
        self, x: TensorHandle, op: ops.Convolution, shape: Shape
    ) -> tuple[TensorHandle, int]:
        """A convolution's input, and the padding that is left for the convolution to add."""
        window, add = op.window, self.add
        if not op.fill and window == Window.same(
            shape, window.size, window.stride, window.dilation
        ):
            return x, PADDINGS["same"]
        if not any(window.padding):
            return x, PADDINGS["valid"]
        fills, plane = op.fill or (0.0,), (*x.shape[:3], 1)
        if len(set(x.quant.round(np.array(fills)))) == 1:
            return add.pad(x, window.padding, fills[0]), PADDINGS["valid"]
        planes = [
            add.pad(
                add.apply("SLICE", [x, (0, 0, 0, c), plane], plane, x.quant), window.padding, fill
            )
            for c, fill in enumerate(fills)
        ]
        return add.concatenate(planes, axis=3), PADDINGS["valid"]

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
        options |= {"dilationHFactor": window.dilation[0], "dilationWFactor": window.dilation[1]}
        return self.add.apply(operator, [x, *parameters], (1, *shape), quant, name, **options)

    def pool(self, op: ops.MaxPool | ops.AveragePool, source: str, name: str = "") -> TensorHandle:
        x, shape, window, add = self.map(source), self.graph.shapes[source], op.window, self.add
        padding, is_max = window.padding_name(shape), isinstance(op, ops.MaxPool)
        if window.dilated:
            raise InputError(f"TFLite has no dilated pooling ({name})")
        pooled = add.apply(
            "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D",
            [x if padding else add.pad(x, window.padding, x.quant.span[0] * is_max)],
            (1, *op.output_shape(shape)),
            x.quant,
            name if padding or is_max else "",
            padding=PADDINGS[padding or "valid"],
            filterHeight=window.size[0],
            filterWidth=window.size[1],
            strideH=window.stride[0],
            strideW=window.stride[1],
        )
        if padding or is_max:
            return pooled
        undiluted = add.constant(window.taps / window.counts(shape), x.quant.bits)
        return add.binary("MUL", pooled, undiluted, x.quant, name)
