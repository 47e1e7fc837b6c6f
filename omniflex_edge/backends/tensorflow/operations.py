"""The operators that have no Keras layer, in operations that take plain and symbolic tensors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.graph import Shape, ops

k = keras.ops


def lower(op: ops.AnyOp, inputs: list[Any], shape: Shape) -> Any:
    """For maps, the first of which has that shape. None for an operator that is not here."""
    x = inputs[0]
    match op:
        case ops.Table():
            return _table(op, x)
        case ops.Add() | ops.Subtract() | ops.Multiply():
            return getattr(k, op.kind)(*inputs)
        case ops.Extreme():
            return getattr(k, op.function)(*inputs)
        case ops.Softmax():
            return getattr(k, op.function)(x)
        case ops.DotAttention():
            return _attend(op, *inputs)
        case ops.Concat():
            return k.concatenate(inputs, op.axis + 1)
        case ops.Reshape():
            return k.reshape(x, (-1, *op.shape))
        case ops.Transpose():
            order = 0, *(axis + 1 for axis in op.order)
            return k.reshape(k.transpose(k.reshape(x, (-1, *op.split)), order), (-1, *op.shape))
        case ops.Gather():
            for axis, index in enumerate(op.indices, 1):
                x = x if index is None else _take(x, index, axis)
            return x
        case ops.Pad():
            return k.pad(x, [[0, 0], *op.widths(3).tolist()], constant_values=op.value)
        case ops.Resize():
            for axis in (0, 1):
                before, after, share = op.neighbours(shape, axis)
                share = share.reshape(-1, *[1] * (2 - axis)).astype(np.float32)
                x = k.add(
                    k.multiply(_take(x, before, axis + 1), 1 - share),
                    k.multiply(_take(x, after, axis + 1), share),
                )
            return x
        case ops.MaxPool() | ops.AveragePool():
            return _pool(op, x, shape)
    return None


def top_tokens(x: tf.Tensor, ranked: tf.Tensor, count: int) -> tf.Tensor:
    """As a product, since a gather with a batch would compute its shapes at run time."""
    _, rows, columns, channels = x.shape
    ranks = tf.reshape(tf.reduce_mean(ranked, -1), (-1, rows * columns))
    chosen = tf.one_hot(tf.math.top_k(ranks, count).indices, rows * columns)
    return tf.reshape(
        chosen @ tf.reshape(x, (-1, rows * columns, channels)), (-1, count, 1, channels)
    )


def _attend(op: ops.DotAttention, *inputs: Any) -> Any:
    def by_head(x: Any, order: Shape) -> Any:
        _, rows, columns, channels = x.shape
        return k.transpose(
            k.reshape(x, (-1, rows * columns, op.heads, channels // op.heads)), order
        )

    queries, keys, values = map(by_head, inputs, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    context = k.matmul(k.softmax(k.matmul(k.multiply(queries, op.scale), keys)), values)
    shape = -1, *inputs[0].shape[1:3], inputs[2].shape[3]
    return k.reshape(k.transpose(context, (0, 2, 1, 3)), shape)


def _take(x: Any, index: ArrayLike, axis: int) -> Any:
    return k.take(x, np.array(index, np.int32), axis)


def _pool(op: ops.MaxPool | ops.AveragePool, x: Any, shape: Shape) -> Any:
    """With any padding."""
    window, is_max = op.window, isinstance(op, ops.MaxPool)
    x = lower(ops.Pad(padding=window.padding, value=-3e38 * is_max), [x], shape)
    x = (k.max_pool if is_max else k.average_pool)(x, window.size, window.stride, "valid")
    return x if is_max else k.multiply(x, np.float32(window.taps / window.counts(shape)))


def _table(op: ops.Table, x: Any) -> Any:
    match op.function:
        case "celu":
            return k.multiply(k.elu(k.divide(x, op.alpha)), op.alpha)
        case "clip":
            return k.clip(x, op.alpha, op.beta)
        case "elu" | "leaky_relu" | "power":
            return getattr(k, op.function)(x, op.alpha)
        case "gelu":  # Keras's own takes erfc, which ONNX lacks.
            return k.multiply(k.multiply(x, 0.5), k.add(k.erf(k.multiply(x, 0.5**0.5)), 1.0))
        case "gelu_tanh":
            return k.gelu(x, approximate=True)
        case "hard_sigmoid":
            return k.clip(k.add(k.multiply(x, op.alpha), op.beta), 0.0, 1.0)
        case "mish":
            return k.multiply(x, k.tanh(k.softplus(x)))
        case "threshold":
            return k.threshold(x, op.alpha, 0.0)
    return getattr(k, op.function)(x)
