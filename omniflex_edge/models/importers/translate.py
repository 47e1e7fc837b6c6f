"""A Keras file's layers as the graph's operators."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.graph import IMAGE, Floats, Graph, Network, Node, Shape, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.importers import pixels, vocabulary
from omniflex_edge.models.importers.layers import KerasLayer, LayerCall
from omniflex_edge.models.spec import MAX_ATTENTION_TOKENS, MAX_HEADS, MAX_WIDTH
from omniflex_edge.tflite import foreign

_KERAS_EPSILON = 1e-7
_UNFINISHED = {
    "affine": "a scaling that differs from position to position, unless a Dense layer follows",
    "attended": "MultiHeadAttention other than in LayerNormalization(x + attention(x, x))",
    "residual": "MultiHeadAttention other than in LayerNormalization(x + attention(x, x))",
    "softmax": "a softmax before the last layer",
    "sigmoid": "a sigmoid before the last layer",
}


@dataclass(frozen=True)
class Value:
    """A node's result, in the shape in which Keras sees it."""

    node: str
    view: tuple[int, ...]
    pending: str = ""
    """A step that has been taken since, and that a later layer must finish: see `_UNFINISHED`."""
    held: tuple[Floats, ...] = ()
    """That step's constants."""


class Translation:
    """Methods raise a `ValueError` that says what is unsupported."""

    def __init__(self, shape: Shape, view: tuple[int, ...], pixel_range: pixels.PixelRange) -> None:
        self._builder = Builder(shape)
        self._arrays: dict[str, Floats] = {}
        black, white = (np.array(end, np.float64, ndmin=1) for end in pixel_range)
        scale = ops.Scale(gain=(white - black).tolist(), offset=black.tolist())
        if scale != ops.Scale():
            self._builder.add(pixels.NODE, scale)
        self._image = Value(self._builder.last, view)
        self.values: dict[LayerCall, Value] = {}

    def run(self, calls: list[LayerCall]) -> None:
        """Raises an `InputError` that names every layer that cannot be translated."""
        refusals = foreign.Refusals()
        self.values[calls[0]] = self._image
        for call in calls[1:]:
            layer = call.layer
            inputs = [self.values.get(a) if isinstance(a, LayerCall) else a for a in call.arguments]
            try:
                if layer.kind == "Unsupported":
                    raise ValueError(layer.settings["reason"])
                # What follows a refused layer has no known shape, so only its kind is judged.
                weighted = len(layer.weights) == sum(
                    vocabulary.weight_counts(layer.kind, layer.settings)
                )
                if weighted and all(value is not None for value in inputs):
                    self.values[call] = self._layer(layer, inputs)
            except ValueError as error:
                refusals.add(foreign.reason(error), repr(foreign.printable(layer.name)))
        refusals.check()

    def logits(self, value: Value) -> str:
        """The node that gives one score for each class, before any softmax or sigmoid."""
        size = math.prod(value.view)
        if value.pending == "sigmoid" and size > 1:
            raise ValueError(f"it ends in {size} sigmoids, and so is not a choice of one class")
        if value.pending not in ("softmax", "sigmoid"):
            self._finished(value)
        if self._builder.shapes[value.node] != (1, 1, value.view[-1]):
            raise ValueError(f"it ends in the shape {value.view}, not in one score for each class")
        if size > 1:
            return value.node
        if value.pending == "softmax":
            raise ValueError("it ends in a softmax of one value, which is always 1")
        # The sigmoid of z is the second probability of the softmax of (0, z).
        op, kernel = ops.Dense(channels=2, bias=False), np.array([[0, 1]])
        return self._add(op, [Value(value.node, value.view)], kernel).node

    def network(self, last: str) -> Network:
        """The layers that lead to the node `last`."""
        wanted = {last}
        nodes: list[Node] = []
        for node in reversed(self._builder.nodes):
            if node.name in wanted:
                wanted.update(node.inputs)
                nodes.insert(0, node)
        if not nodes:
            raise ValueError("it has no layer that computes anything")
        graph = Graph(input_shape=self._builder.shapes[IMAGE], nodes=nodes)
        foreign.check_size(graph)
        return Network(graph, {name: self._arrays[name] for name in graph.weight_shapes})

    def _layer(self, layer: KerasLayer, inputs: list[Any]) -> Value:
        x, s, w = inputs[0], layer.settings, layer.weights
        match layer.kind:
            case "Identity" | "Dropout":
                return x
            case "Flatten":
                return replace(x, view=(math.prod(x.view),))
            case "Reshape":
                return replace(x, view=np.broadcast_to(0, x.view).reshape(s["target_shape"]).shape)
            case "Resizing" | "RandomCrop" if x.view[:2] == (s["height"], s["width"]):
                return x
            case "Resizing" | "RandomCrop":
                raise ValueError(f"{layer.entry['class_name']} that changes a map's size")
            case "Conv2D" | "DepthwiseConv2D" | "SeparableConv2D":
                return self._activate(self._convolution(layer, x), s["activation"])
            case "Dense":
                return self._activate(self._dense(x, *w), s["activation"])
            case "Activation":
                return self._activate(x, s["activation"])
            case "MaxPooling2D" | "AveragePooling2D":
                pool = ops.MaxPool if layer.kind == "MaxPooling2D" else ops.AveragePool
                return self._add(pool(window=self._window(x, s["pool_size"], s)), [x])
            case "GlobalAveragePooling2D" | "GlobalAveragePooling1D" | "GlobalMaxPooling2D":
                return self._global_pool(layer, x)
            case "ZeroPadding2D":
                self._map(x)
                return self._add(ops.Pad(padding=np.ravel(s["padding"]).tolist()), [x])
            case "BatchNormalization":
                return self._batch_norm(x, s, w)
            case "Normalization":
                mean, variance = w[:2] or (s["mean"], s["variance"])
                gain = 1 / np.maximum(np.sqrt(_along(variance, s["axis"], x)), _KERAS_EPSILON)
                return self._affine(x, gain, -_along(mean, s["axis"], x) * gain)
            case "Rescaling":
                return self._affine(x, s["scale"], s["offset"])
            case "PositionBias":
                return self._add(ops.PositionBias(), [x], *w)
            case "Concatenate":
                if any(len(value.view) > 1 for value in inputs) or s["axis"] not in (1, -1):
                    raise ValueError("Concatenate of maps")
                joined = self._add(ops.Concat(), inputs)
                return replace(joined, view=joined.view[2:])
            case "MultiHeadAttention":
                self._finished(x)
                if (
                    any(value is not x for value in inputs)
                    or x.view[-1] != self._builder.shapes[x.node][2]
                ):
                    raise ValueError(_UNFINISHED["attended"])
                axes = s.get("attention_axes")
                every = list(range(1, len(x.view)))
                if axes is not None and [a % (len(x.view) + 1) for a in np.ravel(axes)] != every:
                    raise ValueError(f"MultiHeadAttention with attention_axes={axes}")
                if s["key_dim"] != x.view[-1]:
                    raise ValueError("MultiHeadAttention whose keys are not as wide as its tokens")
                foreign.within(math.prod(x.view[:-1]), MAX_ATTENTION_TOKENS, "tokens in attention")
                foreign.within(s["key_dim"], MAX_WIDTH, "channels in attention")
                foreign.within(w[0].shape[1], MAX_HEADS, "heads in attention")
                return replace(x, pending="attended", held=tuple(w))
            case "LayerNormalization":
                if x.pending != "residual" or np.ravel(s["axis"]).tolist() not in (
                    [-1],
                    [len(x.view)],
                ):
                    raise ValueError("LayerNormalization other than after attention")
                op = ops.SelfAttention(heads=x.held[0].shape[1])
                return replace(self._add(op, [Value(x.node, x.view)], *x.held, *w), view=x.view)
        return self._arithmetic(layer.kind, inputs)

    def _convolution(self, layer: KerasLayer, x: Value) -> Value:
        s, w = layer.settings, layer.weights
        window, bias = self._window(x, s["kernel_size"], s), bool(s["use_bias"])
        if layer.kind == "Conv2D":
            return self._add(ops.Conv(channels=s["filters"], window=window, bias=bias), [x], *w)
        depthwise = ops.DepthwiseConv(window=window, multiplier=s["depth_multiplier"], bias=bias)
        if layer.kind == "DepthwiseConv2D":
            return self._add(depthwise, [x], *w)
        x = self._add(depthwise.model_copy(update={"bias": False}), [x], w[0])
        return self._add(ops.Conv(channels=s["filters"], bias=bias), [x], *w[1:])

    def _dense(self, x: Value, kernel: Floats, *bias: Floats) -> Value:
        depth, channels = kernel.shape
        op: ops.Dense | ops.Conv
        if depth == math.prod(x.view):
            if x.pending == "affine":
                gain, offset = x.held
                kernel, bias = kernel * gain[:, None], (offset @ kernel + sum(bias),)
                x = Value(x.node, x.view)
            op = ops.Dense(channels=channels, bias=bool(bias))
        elif depth == x.view[-1] == self._builder.shapes[x.node][2]:
            op, kernel = ops.Conv(channels=channels, bias=bool(bias)), kernel[None, None]
        else:
            raise ValueError("Dense over neither all values nor each position's channels")
        return replace(self._add(op, [x], kernel, *bias), view=(*x.view[:-1], channels))

    def _activate(self, x: Value, name: Any) -> Value:
        if name == "linear":
            return x
        self._finished(x)
        if name in ("softmax", "sigmoid"):
            return replace(x, pending=name)
        if name == "relu" and isinstance(self._op(x), ops.Contrast):
            return x  # A contrast is never negative.
        return replace(self._add(ops.Activate(activation=name), [x]), view=x.view)

    def _global_pool(self, layer: KerasLayer, x: Value) -> Value:
        rows, columns, channels = self._builder.shapes[x.node]
        if x.view[-1] != channels:
            raise ValueError(f"{layer.kind} after a Reshape that rearranges a map")
        highest = ops.MaxPool(window=ops.Window(size=(rows, columns)))
        pooled = self._add(highest if "Max" in layer.kind else ops.Mean(), [x])
        return replace(
            pooled, view=pooled.view[-len(x.view) if layer.settings.get("keepdims") else 2 :]
        )

    def _batch_norm(self, x: Value, s: vocabulary.Settings, w: list[Floats]) -> Value:
        *learnt, mean, variance = w
        gamma = learnt[0] if s["scale"] else np.ones_like(mean)
        beta = learnt[-1] if s["center"] else np.zeros_like(mean)
        op = ops.BatchNorm(epsilon=s["epsilon"])
        if variance.min() + op.epsilon <= 0:
            raise ValueError("BatchNormalization with a negative variance")
        if s["axis"] in (-1, len(x.view)) and x.view[-1] == self._builder.shapes[x.node][2]:
            return replace(self._add(op, [x], gamma, beta, mean, variance), view=x.view)
        named = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
        return self._affine(x, *(_along(a, s["axis"], x) for a in op.gain_and_offset(named)))

    def _arithmetic(self, kind: str, inputs: list[Any]) -> Value:
        first, second, *others = inputs
        if isinstance(first, Value) and isinstance(second, Value):
            result = self._combine(kind, first, second)
        elif isinstance(first, Value) or (isinstance(second, Value) and kind != "TrueDivide"):
            x, constant = (first, second) if isinstance(first, Value) else (second, first)
            if kind == "Subtract":
                result = self._affine(x, *((1, -constant) if x is first else (-1, constant)))
            elif kind == "Add":
                result = self._affine(x, 1, constant)
            else:
                result = self._affine(x, constant if kind == "Multiply" else 1 / constant, 0)
        else:
            raise ValueError(f"{kind} of a constant")
        return self._arithmetic(kind, [result, *others]) if others else result

    def _combine(self, kind: str, first: Value, second: Value) -> Value:
        if first.view != second.view:
            raise ValueError(f"{kind} of two shapes")
        if kind == "Add" and first.node == second.node:
            for tokens, attended in ((first, second), (second, first)):
                if (tokens.pending, attended.pending) == ("", "attended"):
                    return replace(attended, pending="residual")
        if kind == "Add":
            return replace(self._add(ops.Add(), [first, second]), view=first.view)
        pool = self._op(first)
        if kind == "Subtract" and isinstance(pool, ops.MaxPool):
            contrast = ops.Contrast(size=pool.window.size[0])
            (source,) = next(node.inputs for node in self._builder.nodes if node.name == first.node)
            if (source, pool) == (second.node, contrast.pool(self._map(second))):
                self._finished(first)
                return self._add(contrast, [second])
        raise ValueError(f"{kind} of two computed values")

    def _affine(self, x: Value, gain: ArrayLike, offset: ArrayLike) -> Value:
        """`x * gain + offset`, for constants that broadcast to the shape in which Keras sees it."""
        self._finished(x)
        shape = self._builder.shapes[x.node]
        gains, offsets = (
            np.broadcast_to(np.asarray(constant, np.float64), (1, *x.view)).reshape(shape)
            for constant in (gain, offset)
        )
        if (gains == gains[0, 0]).all() and (offsets == offsets[0, 0]).all():
            op = ops.Scale(gain=_shortest(gains[0, 0]), offset=_shortest(offsets[0, 0]))
            return x if op == ops.Scale() else replace(self._add(op, [x]), view=x.view)
        if (gains == 1).all():
            return replace(self._add(ops.PositionBias(), [x], offsets), view=x.view)
        return replace(x, pending="affine", held=(gains.ravel(), offsets.ravel()))

    def _add(self, op: ops.AnyOp, inputs: list[Value], *weights: Floats) -> Value:
        for value in inputs:
            self._finished(value)
        name = f"{op.kind}{len(self._builder.nodes)}"
        self._builder.add(name, op, *(value.node for value in inputs))
        shapes = op.weight_shapes(*(self._builder.shapes[value.node] for value in inputs))
        if list(shapes.values()) != [array.shape for array in weights]:
            raise ValueError("weights that do not suit their layer's shape")
        for part, array in zip(shapes, weights, strict=True):
            self._arrays[f"{name}_{part}"] = array.astype(np.float32)
        return Value(name, self._builder.shape)

    def _window(self, x: Value, size: Any, s: vocabulary.Settings) -> ops.Window:
        shape, stride = self._map(x), s["strides"] or size
        plain = ops.Window(
            size=np.broadcast_to(size, 2).tolist(), stride=np.broadcast_to(stride, 2).tolist()
        )
        return ops.Window.same(shape, plain.size, plain.stride) if s["padding"] == "same" else plain

    def _map(self, x: Value) -> Shape:
        if x.view != self._builder.shapes[x.node]:
            raise ValueError("a Reshape that rearranges a map")
        return self._builder.shapes[x.node]

    def _op(self, x: Value) -> ops.AnyOp | None:
        return next((node.op for node in self._builder.nodes if node.name == x.node), None)

    @staticmethod
    def _finished(x: Value) -> None:
        if x.pending:
            raise ValueError(_UNFINISHED[x.pending])


def _along(values: ArrayLike, axes: Any, x: Value) -> Floats:
    """Values that lie along some of Keras's axes, in a shape that broadcasts to `x`."""
    shape = (1, *x.view)
    kept = {axis % len(shape) for axis in np.ravel([] if axes is None else axes).tolist()}
    lengths = [length if axis in kept else 1 for axis, length in enumerate(shape)]
    return np.reshape(values, lengths) if np.size(values) > 1 else np.ravel(values)


def _shortest(values: Floats) -> list[float]:
    return (values[:1] if (values == values[0]).all() else values).tolist()
