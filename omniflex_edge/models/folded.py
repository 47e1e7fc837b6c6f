"""The folded forward pass in TensorFlow: for training on the paper's weights, and for export."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from omniflex_edge.fold import FoldedModel, fold_attention
from omniflex_edge.models import tf
from omniflex_edge.spec import LAYER_NORM_EPSILON, ModelSpec


def features(spec: ModelSpec, w: Mapping[str, Any], images: tf.Tensor) -> tf.Tensor:
    """What the stock model's global average pooling gives, from its weights by name."""
    stem = [(w[f"stem{i}_kernel"], w[f"stem{i}_bias"]) for i in range(len(spec.stem))]
    attention = fold_attention(w, spec.width, tf) if spec.has_attention else None
    means = _means(spec, stem, w.get("position_bias"), attention, images)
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
    pooled = tf.concat(_means(model.spec, stem, model.position, attention, images), axis=-1)
    return tf.nn.softmax(pooled @ model.head_kernel + model.head_bias)


def _means(
    spec: ModelSpec,
    stem: Sequence[tuple[Any, Any]],
    position: Any,
    attention: Sequence[Any] | None,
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
        means.append(_attend(spec, attention, x))
    return means


def _attend(spec: ModelSpec, attention: Sequence[Any], x: tf.Tensor) -> tf.Tensor:
    query_kernel, query_bias, output_kernel, output_bias = attention
    n, c, heads = spec.tokens, spec.width, spec.heads
    # Every shape is constant but for one -1, so no exported graph computes shapes at run time.
    rows, tokens = tf.reshape(x, (-1, c)), tf.reshape(x, (-1, n, c))
    queries = tf.reshape(rows @ query_kernel + query_bias, (-1, n * heads, c))
    context = tf.nn.softmax(tf.matmul(queries, tokens, transpose_b=True)) @ tokens
    residual = tf.reshape(context, (-1, heads * c)) @ output_kernel + output_bias + rows
    centred = residual - tf.reduce_mean(residual, -1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
    normalized = centred * tf.math.rsqrt(variance + LAYER_NORM_EPSILON)
    return tf.reduce_mean(tf.reshape(normalized, (-1, n, c)), 1)
