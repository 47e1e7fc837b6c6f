"""The folded forward pass in TensorFlow: for training on the paper's weights, and for export."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from omniflex_edge.models.fold import FoldedModel, fold_attention
from omniflex_edge.models.framework import tf
from omniflex_edge.models.spec import LAYER_NORM_EPSILON, ModelSpec

Weigh = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From queries and tokens to `softmax(queries @ tokens.T) @ tokens`."""

_SCORES_PER_TILE = 2**18  # of one image: a megabyte, which a CPU keeps in cache
_MAX_TILES = 16


def features(spec: ModelSpec, w: Mapping[str, Any], images: tf.Tensor) -> tf.Tensor:
    """What the stock model's global average pooling gives, from its weights by name."""
    stem = [(w[f"stem{i}_kernel"], w[f"stem{i}_bias"]) for i in range(len(spec.stem))]
    attention = fold_attention(w, spec.width, tf) if spec.has_attention else None
    means = _means(spec, stem, w.get("position_bias"), attention, _weigh_for_training, images)
    total = 0.0
    if spec.has_graph:
        total += means[0] + means[1] @ w["graph_kernel"][0, 0] + w["graph_bias"]
    if spec.has_attention:
        total += means[-1] * w["norm_gamma"] + w["norm_beta"]
    return total


def probabilities(model: FoldedModel, images: tf.Tensor) -> tf.Tensor:
    """The graph that the float formats hold."""
    stem = [(layer.kernel, layer.bias) for layer in model.stem]
    attention = astuple(model.attention) if model.attention else None
    means = _means(model.spec, stem, model.position, attention, _weigh_in_tiles, images)
    return tf.nn.softmax(tf.concat(means, axis=-1) @ model.head_kernel + model.head_bias)


def _means(
    spec: ModelSpec,
    stem: Sequence[tuple[Any, Any]],
    position: Any,
    attention: Sequence[Any] | None,
    weigh: Weigh,
    x: tf.Tensor,
) -> list[tf.Tensor]:
    """The parts of `pooled`, as `FoldedModel` lists them."""
    for index, (conv, (kernel, bias)) in enumerate(zip(spec.stem, stem, strict=True)):
        x = tf.nn.bias_add(tf.nn.conv2d(x, kernel, conv.stride, "SAME"), bias)
        if position is not None and index == len(stem) - 1:
            x += position
        x = tf.nn.relu(x)
    means = []
    if spec.has_graph:
        # The ReLU changes no value. It decides the gradient where neighbours tie.
        contrast = tf.nn.relu(tf.nn.max_pool2d(x, 3, 1, "SAME") - x)
        means += [tf.reduce_mean(x, (1, 2)), tf.reduce_mean(contrast, (1, 2))]
    if attention is not None:
        means.append(_attend(spec, attention, weigh, x))
    return means


def _attend(spec: ModelSpec, attention: Sequence[Any], weigh: Weigh, x: tf.Tensor) -> tf.Tensor:
    query_kernel, query_bias, output_kernel, output_bias = attention
    n, c, heads = spec.tokens, spec.width, spec.heads
    # Every shape is constant but for one -1, so no exported graph computes shapes at run time.
    rows, tokens = tf.reshape(x, (-1, c)), tf.reshape(x, (-1, n, c))
    queries = tf.reshape(rows @ query_kernel + query_bias, (-1, n * heads, c))
    context = weigh(queries, tokens)
    residual = tf.reshape(context, (-1, heads * c)) @ output_kernel + output_bias + rows
    centred = residual - tf.reduce_mean(residual, -1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
    normalized = centred * tf.math.rsqrt(variance + LAYER_NORM_EPSILON)
    return tf.reduce_mean(tf.reshape(normalized, (-1, n, c)), 1)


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
        as_keys = tf.matmul(scores, queries, transpose_a=True)
        return scores @ tokens, as_keys + tf.matmul(weights, upstream, transpose_a=True)

    return context, gradients
