"""The fold: exact algebra that turns the paper's layers into the graph every format runs.

docs/models.md derives it. `trace` is the plain NumPy statement of that graph, which the
quantizers calibrate on and measure themselves against.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omniflex_edge.models.spec import LAYER_NORM_EPSILON, Conv, ModelSpec
from omniflex_edge.models.weights import Floats, Weights


@dataclass(frozen=True)
class StemLayer:
    conv: Conv
    kernel: Floats  # (kernel, kernel, inputs, channels)
    bias: Floats  # (channels,)


@dataclass(frozen=True)
class Attention:
    """Every head uses the tokens themselves as keys and values. Heads are the outer index."""

    query_kernel: Floats  # (width, heads * width); includes 1 / sqrt(width)
    query_bias: Floats  # (heads * width,)
    output_kernel: Floats  # (heads * width, width)
    output_bias: Floats  # (width,)


@dataclass(frozen=True)
class FoldedModel:
    """`logits = pooled @ head_kernel + head_bias`, where `pooled` joins means over the tokens.

    The graph branch gives two: of the tokens, and of their `contrast`, `max_pool(Z) - Z`.
    The attention branch gives one: of `Z + attention(Z)`, normalized with no gain or offset.
    """

    spec: ModelSpec
    stem: tuple[StemLayer, ...]
    position: Floats | None  # (rows, columns, width), added before the stem's last ReLU
    attention: Attention | None
    head_kernel: Floats  # (1, 2 or 3 times width, classes), rows in the order above
    head_bias: Floats  # (classes,)


def fold(weights: Weights) -> FoldedModel:
    spec = weights.spec
    w = {name: array.astype(np.float64) for name, array in weights.arrays.items()}
    head, head_bias = w["head_kernel"], w["head_bias"]
    head_rows = []
    if spec.has_graph:
        head_rows += [head, w["graph_kernel"][0, 0] @ head]
        head_bias = head_bias + w["graph_bias"] @ head
    attention = None
    if spec.has_attention:
        attention = Attention(*map(_f32, fold_attention(w, spec.width, np)))
        head_rows.append(w["norm_gamma"][:, None] * head)
        head_bias = head_bias + w["norm_beta"] @ head
    return FoldedModel(
        spec=spec,
        stem=tuple(
            StemLayer(conv, _f32(w[f"stem{index}_kernel"]), _f32(w[f"stem{index}_bias"]))
            for index, conv in enumerate(spec.stem)
        ),
        position=_f32(w["position_bias"]) if spec.position else None,
        attention=attention,
        head_kernel=_f32(np.concatenate(head_rows)),
        head_bias=_f32(head_bias),
    )


def fold_attention(w: Mapping[str, Any], width: int, ops: ModuleType) -> tuple[Any, Any, Any, Any]:
    """The fields of `Attention`. `ops` is NumPy, or TensorFlow to train through the fold."""
    # The key bias adds a constant to each row of scores, which softmax ignores.
    key, output = w["key_kernel"] / width**0.5, w["output_kernel"]
    return (
        ops.reshape(ops.einsum("ihk,jhk->ihj", w["query_kernel"], key), (width, -1)),
        ops.reshape(ops.einsum("hk,jhk->hj", w["query_bias"], key), (-1,)),
        ops.reshape(ops.einsum("ihk,hkj->hij", w["value_kernel"], output), (-1, width)),
        ops.einsum("hk,hkj->j", w["value_bias"], output) + w["output_bias"],
    )


def trace(model: FoldedModel, image: Floats) -> dict[str, Floats]:
    """Every activation for one HWC image in [0, 1], by name, in the order they are computed.

    A float64 image gives float64 activations.
    """
    spec, x = model.spec, image
    found: dict[str, Floats] = {}
    for index, layer in enumerate(model.stem):
        x = patches(x, layer.conv) @ layer.kernel.reshape(-1, layer.conv.channels) + layer.bias
        if model.position is not None and layer is model.stem[-1]:
            found["unpositioned"] = x
            x = x + model.position
        x = found[f"stem{index}"] = np.maximum(x, 0)
    tokens = found["tokens"] = x.reshape(spec.tokens, spec.width)
    pooled = []
    if spec.has_graph:
        found["contrast"] = (max_pool(x) - x).reshape(tokens.shape)
        pooled += [tokens.mean(0), found["contrast"].mean(0)]
    if attention := model.attention:
        # One row per token and head, the token being the outer index.
        queries = (tokens @ attention.query_kernel + attention.query_bias).reshape(-1, spec.width)
        scores = queries @ tokens.T
        weights = softmax(scores)
        context = (weights @ tokens).reshape(spec.tokens, -1)
        attended = context @ attention.output_kernel + attention.output_bias
        residual = tokens + attended
        centred = residual - residual.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True) + LAYER_NORM_EPSILON
        normalized = centred / np.sqrt(variance)
        found |= {"queries": queries, "scores": scores, "weights": weights, "context": context}
        found |= {"attended": attended, "residual": residual, "centred": centred}
        found |= {"variance": variance, "normalized": normalized}
        pooled.append(normalized.mean(0))
    found["pooled"] = np.concatenate(pooled)
    found["logits"] = found["pooled"] @ model.head_kernel + model.head_bias
    found["probabilities"] = softmax(found["logits"])
    return found


def probabilities(model: FoldedModel, images: Floats) -> Floats:
    """Class probabilities for NHWC images in [0, 1]."""
    return np.stack([trace(model, image)["probabilities"] for image in images])


def patches(image: Floats, conv: Conv) -> Floats:
    """What each output position of `conv` sees: (rows, columns, kernel * kernel * channels)."""
    padded = np.pad(image, (conv.padding(image.shape[0]), conv.padding(image.shape[1]), (0, 0)))
    windows = sliding_window_view(padded, (conv.kernel, conv.kernel), axis=(0, 1))
    windows = windows[:: conv.stride, :: conv.stride].transpose(0, 1, 3, 4, 2)
    return windows.reshape(*windows.shape[:2], -1)


def max_pool(features: Floats) -> Floats:
    """The maximum over each position's 3x3 neighbourhood in an HWC map."""
    padded = np.pad(features, ((1, 1), (1, 1), (0, 0)), mode="edge")
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    return np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(-1, keepdims=True)
    # The floor keeps the weights out of the denormal range, where matrix products crawl.
    weights = np.exp(np.maximum(shifted, -60, out=shifted), out=shifted)
    weights /= weights.sum(-1, keepdims=True)
    return weights


def _f32(array: Floats) -> Floats:
    return np.asarray(array, np.float32)
