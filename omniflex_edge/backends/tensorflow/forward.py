"""The graph in TensorFlow: for training, and for the float formats.

Vectors have two axes here, and every shape is constant but for one -1, so that no exported graph
computes shapes at run time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from omniflex_edge.backends.tensorflow import operations
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.graph import Graph, Node, Shape, Window, ops
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.support.errors import InputError

_SCORES_PER_TILE = 2**18  # of one image: a megabyte, which a CPU keeps in cache
_MAX_TILES = 16
_ACTIVATIONS = {"linear": lambda x: x, "relu": tf.nn.relu, "relu6": tf.nn.relu6}


@dataclass
class TrainingPass:
    """What a training step gives the forward pass, and gets back from it."""

    dropout_mask: tf.Tensor | float = 1.0
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)
    """Filled with the batch's mean and variance at each batch normalization, by weight name."""


def outputs(graph: Graph, w: Mapping[str, Any], *inputs: tf.Tensor) -> list[tf.Tensor]:
    values = trace(graph, graph.nodes, w, dict(zip(graph.inputs, inputs, strict=True)))
    return [values[name] for name in graph.outputs]


def trace(
    graph: Graph,
    nodes: Sequence[Node],
    w: Mapping[str, Any],
    given: Mapping[str, tf.Tensor],
    training: TrainingPass | None = None,
) -> dict[str, tf.Tensor]:
    """The results of `nodes`, which read the `given` values and each other."""
    values = dict(given)
    for node in nodes:
        names = node.inputs or [*given][:1]  # A constant takes its batch from an input.
        inputs, shape = [values[name] for name in names], graph.shapes[names[0]]
        y = _lower(node, graph.weights_of(node, w), inputs, shape, training)
        if isinstance(node.op, ops.Activated):
            y = _ACTIVATIONS[node.op.activation](y)
        values[node.name] = _flat(y) if graph.shapes[node.name][:2] == (1, 1) else y
    return values


def _lower(
    node: Node, w: dict[str, Any], inputs: list[Any], shape: Shape, training: TrainingPass | None
) -> tf.Tensor:
    x, op = inputs[0], node.op
    match op:
        case ops.Conv() if len(x.shape) == 2 and op.window == Window():
            return x @ w["kernel"][0, 0] + w.get("bias", 0.0)
        case ops.Conv() | ops.DepthwiseConv():
            y = _convolve(op, w["kernel"], _map(x), shape)
            return tf.nn.bias_add(y, w["bias"]) if op.bias else y
        case ops.Dense():
            return _flat(x) @ w["kernel"] + w.get("bias", 0.0)
        case ops.Add() if all(len(each.shape) == 2 for each in inputs):
            return tf.add(*inputs)
        case ops.Concat() if shape[:2] == (1, 1) and op.axis == 2:
            return tf.concat([_flat(part) for part in inputs], -1)
        case ops.MaxPool() | ops.AveragePool() if op.window.padding_name(shape):
            return _pool(op, _map(x), shape)
        case ops.Mean():
            return tf.reduce_mean(_map(x), (1, 2))
        case ops.Contrast():
            # The ReLU changes no value. It decides the gradient where neighbours tie.
            return tf.nn.relu(_pool(op.pool(shape), _map(x), shape) - _map(x))
        case ops.PositionBias():
            return _map(x) + w["bias"]
        case ops.Attention():
            return _attend(w, inputs, shape, _weigh_in_tiles)
        case ops.SelfAttention():
            normalized = _attend(op.fold(w, tf), inputs, shape, _weigh_for_training)
            return normalized * w["norm_gamma"] + w["norm_beta"]
        case ops.BatchNorm():
            live = training is not None
            given = (None, None) if live else (w["mean"], w["variance"])
            y, *moments = tf.compat.v1.nn.fused_batch_norm(
                _map(x), w["gamma"], w["beta"], *given, op.epsilon, is_training=live
            )
            if training is not None:
                training.statistics |= zip(map(node.key, op.STATISTICS), moments, strict=True)
            return y
        case ops.LayerNorm():
            return _normalize(x, op.epsilon) * w["gamma"] + w["beta"]
        case ops.TopTokens():
            return operations.top_tokens(_map(x), _map(inputs[1]), op.count)
        case ops.Gain():
            return x * w["gamma"][0, 0, :, 0]
        case ops.Scale():
            return x * tf.constant(op.gain) + tf.constant(op.offset)
        case ops.PRelu():
            return tf.nn.relu(x) - w["alpha"] * tf.nn.relu(-x)
        case ops.Constant():
            return tf.reshape(_flat(x)[:, :1], (-1, 1, 1, 1)) * 0 + w["value"]
        case ops.Softmax():
            return getattr(tf.nn, op.function)(x)
        case ops.Pad() if op.window:
            return _pad(_map(x), op.window)
        case ops.Dropout():
            return x * training.dropout_mask if training else x
        case ops.Activate():
            return x
    if (y := operations.lower(op, [*map(_map, inputs)], shape)) is None:
        raise InputError(f"the operator {op.kind} has no TensorFlow form here")
    return y


def _flat(x: tf.Tensor) -> tf.Tensor:
    return x if len(x.shape) == 2 else tf.reshape(x, (-1, math.prod(x.shape[1:])))


def _map(x: tf.Tensor) -> tf.Tensor:
    return x if len(x.shape) == 4 else tf.reshape(x, (-1, 1, 1, x.shape[1]))


def _pad(x: tf.Tensor, window: Window) -> tf.Tensor:
    return tf.pad(x, ((0, 0), window.padding[:2], window.padding[2:], (0, 0)))


def _convolve(op: ops.Convolution, kernel: Any, x: tf.Tensor, shape: Shape) -> tf.Tensor:
    window, depthwise = op.window, isinstance(op, ops.DepthwiseConv)
    down, across = window.stride
    # TensorFlow's kernels cannot take every stride.
    sliced = (depthwise and down != across) or (window.dilated and window.stride != (1, 1))
    padding = window.padding_name(shape)
    if op.fill:
        x = _pad(x - tf.constant(op.fill), window) + tf.constant(op.fill)
    elif padding is None or sliced:
        x = _pad(x, window)
    mode = "SAME" if padding == "same" and not (op.fill or sliced) else "VALID"
    strides = (1, 1, 1, 1) if sliced else (1, down, across, 1)
    convolve = tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d
    y = convolve(x, kernel, strides, mode, dilations=window.dilation if window.dilated else None)
    return y[:, ::down, ::across] if sliced else y


def _pool(op: ops.MaxPool | ops.AveragePool, x: tf.Tensor, shape: Shape) -> tf.Tensor:
    pool = tf.nn.max_pool2d if isinstance(op, ops.MaxPool) else tf.nn.avg_pool2d
    return pool(x, op.window.size, op.window.stride, str(op.window.padding_name(shape)).upper())


def _attend(
    w: Mapping[str, Any], inputs: list[Any], shape: Shape, weigh: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """`weigh` goes from queries and tokens to `softmax(queries @ tokens.T) @ tokens`."""
    n, (wide, c) = shape[0] * shape[1], w["output_kernel"].shape
    rows, tokens = tf.reshape(inputs[0], (-1, c)), tf.reshape(inputs[0], (-1, n, c))
    heads, kernel, bias = wide // c, w["query_kernel"], w["query_bias"]
    if gated := len(inputs) > 1:
        # The gate becomes more channels of the keys, and each head's queries have a 1 in its own.
        tokens = tf.concat([tokens, tf.reshape(inputs[1], (-1, n, heads))], -1)
        kernel = tf.pad(tf.reshape(kernel, (c, heads, c)), ((0, 0), (0, 0), (0, heads)))
        bias = tf.concat([tf.reshape(bias, (heads, c)), tf.eye(heads)], -1)
        kernel, bias = tf.reshape(kernel, (c, -1)), tf.reshape(bias, (-1,))
    queries = tf.reshape(rows @ kernel + bias, (-1, n * heads, tokens.shape[2]))
    context = weigh(queries, tokens)
    context = tf.reshape(context[..., :c] if gated else context, (-1, wide))
    residual = context @ w["output_kernel"] + w["output_bias"] + rows
    return tf.reshape(_normalize(residual, LAYER_NORM_EPSILON), (-1, *shape))


def _normalize(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + epsilon)


def _weigh_in_tiles(queries: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    count = queries.shape[1]
    tiles = min(math.ceil(count * tokens.shape[1] / _SCORES_PER_TILE), _MAX_TILES)
    sizes = [count // tiles + (tile < count % tiles) for tile in range(tiles)]
    # The detour through four axes keeps onnxruntime from transposing again for every tile.
    _, length, width = tokens.shape
    planes = tf.transpose(tf.reshape(tokens, (-1, 1, length, width)), (0, 3, 1, 2))
    keys = tf.reshape(planes, (-1, width, length))
    parts = tf.split(queries, sizes, 1) if tiles > 1 else [queries]
    return tf.concat([tf.nn.softmax(part @ keys) @ tokens for part in parts], 1)


@tf.custom_gradient
def _weigh_for_training(queries: tf.Tensor, tokens: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Its gradient takes one elementwise pass over the scores, where TensorFlow's takes four."""
    weights = tf.nn.softmax(tf.matmul(queries, tokens, transpose_b=True))
    context = weights @ tokens

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Softmax's gradient subtracts each row's weighted mean, which equals upstream . context.
        # As one more channel, the subtraction happens inside the product.
        mean = tf.reduce_sum(upstream * context, -1, keepdims=True)
        extended = tf.pad(tokens, ((0, 0), (0, 0), (0, 1)), constant_values=-1)
        scores = weights * tf.matmul(tf.concat([upstream, mean], -1), extended, transpose_b=True)
        # These come out transposed, since transposing the large operand would take longer.
        as_keys = tf.matmul(queries, scores, transpose_a=True)
        as_values = tf.matmul(upstream, weights, transpose_a=True)
        return scores @ tokens, tf.transpose(as_keys + as_values, (0, 2, 1))

    return context, gradients
