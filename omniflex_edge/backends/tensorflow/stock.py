"""The graph in stock Keras layers: an oracle that shares no arithmetic with our own passes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omniflex_edge.backends.tensorflow import operations
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.graph import Graph, Network, Node, Shape, Window, ops
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.graph.quantization import real
from omniflex_edge.graph.signature import Signature
from omniflex_edge.support.errors import InputError

layers = keras.layers
_PROJECTIONS = ("query", "key", "value", "output")


@keras.saving.register_keras_serializable("omniflex_edge")
class PositionBias(keras.layers.Layer):
    """Adds a learned value to each position and channel. The paper's models have none."""

    def build(self, input_shape: Sequence[int]) -> None:
        self.bias = self.add_weight(name="bias", shape=tuple(input_shape[1:]), initializer="zeros")

    def call(self, features: Any) -> Any:
        return features + self.bias


@keras.saving.register_keras_serializable("omniflex_edge")
class TopTokens(keras.layers.Layer):
    """The `count` positions of a map whose mean in a second map is highest."""

    def __init__(self, count: int, **settings: Any) -> None:
        super().__init__(**settings)
        self.count = count

    def call(self, maps: Sequence[Any]) -> Any:
        k, (x, ranked) = keras.ops, maps
        _, rows, columns, channels = x.shape
        _, order = k.top_k(k.reshape(k.mean(ranked, -1), (-1, rows * columns)), self.count)
        tokens = k.reshape(x, (-1, rows * columns, 1, channels))
        return k.take_along_axis(tokens, order[..., None, None], 1)

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[0][0], self.count, 1, shapes[0][3]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"count": self.count}


def build(graph: Graph, name: str, ends: Signature | None = None) -> keras.Model:
    """An untrained model. The layer that holds a node's weights has the node's name."""
    shapes = [end.sample for end in ends.inputs] if ends else graph.inputs.values()
    given = [keras.Input(shape, name=end) for end, shape in zip(graph.inputs, shapes, strict=True)]
    values = {
        end: _shaped(x, shape) for x, (end, shape) in zip(given, graph.inputs.items(), strict=True)
    }
    for node in graph.nodes:
        activation = node.op.activation if isinstance(node.op, ops.Activated) else "linear"
        names = node.inputs or [*graph.inputs][:1]  # A constant takes its batch from an input.
        inputs = [values[name] for name in names]
        values[node.name] = _lower(node, inputs, graph.shapes[names[0]], activation)
    results = [values[end] for end in graph.outputs]
    if ends:
        results = [_shaped(x, end.sample) for x, end in zip(results, ends.outputs, strict=True)]
    return keras.Model(*(each if each[1:] else each[0] for each in (given, results)), name=name)


def _shaped(x: Any, shape: Shape) -> Any:
    return x if x.shape[1:] == shape else layers.Reshape(shape)(x)


def _lower(node: Node, inputs: list[Any], shape: Shape, activation: str) -> Any:
    x, op, name = inputs[0], node.op, node.name
    match op:
        case ops.Conv() | ops.DepthwiseConv():
            return _convolve(op, name, _map(x), shape)
        case ops.Dense():
            return layers.Dense(op.channels, activation, op.bias, name=name)(_flat(x))
        case ops.Add():
            x = layers.Add()([_map(part) for part in inputs])
        case ops.Concat() if shape[:2] == (1, 1) and op.axis == 2:
            x = layers.Concatenate()([_flat(part) for part in inputs])
        case ops.MaxPool() | ops.AveragePool() if op.window.padding_name(shape):
            x = _pool(op, _map(x), shape)
        case ops.Mean():
            x = layers.GlobalAveragePooling2D()(_map(x))
        case ops.Contrast():
            x = _map(x)
            x = layers.ReLU(name=name)(layers.Subtract()([_pool(op.pool(shape), x, shape), x]))
        case ops.PositionBias():
            x = PositionBias(name=name)(_map(x))
        case ops.SelfAttention():
            tokens = layers.Reshape((shape[0] * shape[1], shape[2]))(x)
            if len(inputs) > 1:
                attended = _gated_attention(name, tokens, inputs[1], op.heads)
            else:
                attended = layers.MultiHeadAttention(op.heads, shape[2], name=name)(tokens, tokens)
            norm = layers.LayerNormalization(epsilon=LAYER_NORM_EPSILON, name=node.key("norm"))
            x = layers.Reshape(shape)(norm(layers.Add()([tokens, attended])))
        case ops.Softmax(function="softmax"):
            x = layers.Softmax()(_flat(x) if shape[:2] == (1, 1) else x)
        case ops.PRelu():
            x = layers.PReLU(shared_axes=(1, 2), name=name)(_map(x))
        case ops.Constant():
            zero = layers.Rescaling(0.0)(
                layers.Reshape((1, 1, 1))(keras.ops.take(_flat(x), [0], 1))
            )
            x = PositionBias(name=name)(keras.ops.add(zero, np.zeros(op.shape, np.float32)))
        case ops.BatchNorm():
            x = layers.BatchNormalization(epsilon=op.epsilon, name=name)(x)
        case ops.LayerNorm():
            x = layers.LayerNormalization(epsilon=op.epsilon, name=name)(x)
        case ops.TopTokens():
            x = TopTokens(op.count, name=name)([*map(_map, inputs)])
        case ops.Gain():
            gain = layers.DepthwiseConv2D(
                1, use_bias=False, depthwise_initializer="ones", name=name
            )
            x = gain(_map(x))
        case ops.Scale():
            x = layers.Rescaling(list(op.gain), list(op.offset))(x)
        case ops.Pad() if op.window:
            x = _pad(_map(x), op.window)
        case ops.Dropout():
            x = layers.Dropout(op.rate)(x)
        case ops.Activate():
            pass
        case _:
            if (x := operations.lower(op, [*map(_map, inputs)], shape)) is None:
                raise InputError(f"the operator {op.kind} has no stock Keras layer here")
    return x if activation == "linear" else layers.ReLU(6 if activation == "relu6" else None)(x)


def _gated_attention(name: str, tokens: Any, gate: Any, heads: int) -> Any:
    """`MultiHeadAttention` can mask a score but not add to it, so these are its parts."""
    _, count, width = tokens.shape
    query, key, value = (
        layers.EinsumDense("bnc,chk->bnhk", (None, heads, width), None, "hk", name=f"{name}_{part}")
        for part in _PROJECTIONS[:3]
    )
    output = layers.EinsumDense("bnhk,hkc->bnc", (None, width), None, "c", name=f"{name}_output")
    scores = keras.ops.einsum("bnhk,bmhk->bhnm", query(tokens), key(tokens))
    bias = layers.Permute((3, 1, 2))(layers.Reshape((1, count, heads))(gate))
    weights = layers.Softmax()(keras.ops.add(layers.Rescaling(width**-0.5)(scores), bias))
    return output(keras.ops.einsum("bhnm,bmhk->bnhk", weights, value(tokens)))


def _flat(x: Any) -> Any:
    return x if x.ndim == 2 else layers.Flatten()(x)


def _map(x: Any) -> Any:
    return x if x.ndim == 4 else layers.Reshape((1, 1, x.shape[1]))(x)


def _pad(x: Any, window: Window) -> Any:
    return layers.ZeroPadding2D((window.padding[:2], window.padding[2:]))(x)


def _convolve(op: ops.Conv | ops.DepthwiseConv, name: str, x: Any, shape: Shape) -> Any:
    window = op.window
    sliced = isinstance(op, ops.DepthwiseConv) and window.stride[0] != window.stride[1]
    sliced |= window.dilated and window.stride != (1, 1)
    # The paper's layers say `same` even where that adds nothing.
    same = window == Window.same(shape, window.size, window.stride, window.dilation)
    padding = "same" if same and not (op.fill or sliced) else "valid"
    if op.fill:
        x = _pad(layers.Rescaling(1.0, [-value for value in op.fill])(x), window)
        x = layers.Rescaling(1.0, list(op.fill))(x)
    elif padding == "valid" and any(window.padding):
        x = _pad(x, window)
    common = {"padding": padding, "use_bias": op.bias, "activation": op.activation, "name": name}
    common |= {"strides": 1 if sliced else window.stride, "dilation_rate": window.dilation}
    if isinstance(op, ops.Conv):
        x = layers.Conv2D(op.channels, window.size, **common)(x)
    else:
        x = layers.DepthwiseConv2D(window.size, depth_multiplier=op.multiplier, **common)(x)
    return layers.MaxPooling2D(1, window.stride)(x) if sliced else x


def _pool(op: ops.MaxPool | ops.AveragePool, x: Any, shape: Shape) -> Any:
    pool = layers.MaxPooling2D if isinstance(op, ops.MaxPool) else layers.AveragePooling2D
    return pool(op.window.size, op.window.stride, op.window.padding_name(shape))(x)


def variables(model: keras.Model, graph: Graph) -> dict[str, keras.Variable]:
    """The variables of a model made by `build`, under the graph's names for them."""
    layer_names = []
    for node in filter(graph.parts, graph.nodes):
        if not isinstance(node.op, ops.SelfAttention):
            layer_names.append(node.name)
        elif len(node.inputs) > 1:
            layer_names += [*(f"{node.name}_{part}" for part in _PROJECTIONS), node.key("norm")]
        else:
            layer_names += [node.name, node.key("norm")]
    found = [variable for name in layer_names for variable in model.get_layer(name).weights]
    return dict(zip(graph.weight_shapes, found, strict=True))


def from_network(network: Network, name: str, ends: Signature | None = None) -> keras.Model:
    model = build(network.graph, name, ends)
    for key, variable in variables(model, network.graph).items():
        variable.assign(np.reshape(real(network.arrays[key]), variable.shape))
    return model
