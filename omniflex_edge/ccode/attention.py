"""The integers of an attention layer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.arithmetic import (
    AFFINE_SHIFT,
    CONTEXT_STEPS,
    EXP_STEP,
    GATE_SHIFT,
    MAX_CONTEXT,
    NORM_BITS,
    RESIDUAL_SHIFT,
    WIDE_QUERY_SHIFT,
    ZERO,
    Numbers,
    int8,
    int32,
    max_gate,
    max_sharpness,
)
from omniflex_edge.ccode.integer import IntegerNode
from omniflex_edge.ccode.observed import ROOM, TINY, Coding, Observed
from omniflex_edge.graph import Floats, Node
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.quantize.calibration import Calibration

_QUERIES_PER_IMAGE = 16
_MAX_NARROW_ERROR = 0.03
"""The share of the normalized output by which 8-bit queries may differ from 12-bit ones."""


class ScoreFormat(NamedTuple):
    """What the kernels are compiled for, and so what all of a model's attention layers share."""

    wide_queries: bool = False
    shift: int = 16


def quantize_attention(
    node: IntegerNode,
    origin: Node,
    calibration: Calibration,
    codings: Sequence[Coding],
    least: ScoreFormat,
) -> tuple[IntegerNode, Numbers]:
    """`codings` are its inputs'. It may need wider queries than `least`, or a smaller shift."""
    w = {part: a.astype(np.float64) for part, a in calibration.network.weights_of(origin).items()}
    values = {
        name: int8(calibration.kept[f"{origin.name}/input{place}"] / coding.scale + coding.zero)
        for place, (name, coding) in enumerate(zip(node.inputs, codings, strict=True))
    }
    inputs, (scale, zero) = reference.tokens_and_gates(node, values), codings[0]
    images = [tokens for tokens, _ in inputs]
    gate_scale = codings[1].scale if node.gated else np.zeros(node.heads)
    rng = np.random.default_rng(0)
    groups = [rng.permutation(tokens)[:_QUERIES_PER_IMAGE] for tokens in images]
    per_head = np.tile(scale, node.heads)
    # Queries take on the tokens' scales, so that a score is a plain sum of products.
    kernel = w["query_kernel"] * scale[:, None] * per_head
    tokens = calibration.moments[f"{origin.name}/queries"].scaled(1 / scale, zero)
    query = Observed(kernel, w["query_bias"] * per_head - zero @ kernel, tokens)
    peaks = np.abs(calibration.seen[f"{origin.name}/queries"]).max(0) * per_head

    kernel = w["output_kernel"] * (per_head / CONTEXT_STEPS)[:, None]
    # Normalizing removes what all channels share, so the weights need not spend bits on it.
    kernel -= kernel.mean(1, keepdims=True)
    bias = w["output_bias"] - zero * scale
    bias += np.tile((ZERO - zero) * CONTEXT_STEPS, node.heads) @ kernel

    def normalized(node: IntegerNode, numbers: Numbers) -> Floats:
        pairs = zip(groups, inputs, strict=True)
        contexts = [reference.contexts(node, numbers, group, *read) for group, read in pairs]
        residual = np.concatenate(contexts) @ kernel + bias + np.concatenate(groups) * scale
        spread = np.sqrt(residual.var(1, keepdims=True) + LAYER_NORM_EPSILON)
        return (residual - residual.mean(1, keepdims=True)) / spread

    widened = node.model_copy(update={"wide_queries": True})
    narrow, wide = (
        (n, _queries(n, query, peaks, gate_scale, least.shift)) for n in (node, widened)
    )
    widen = (
        least.wide_queries or np.std(normalized(*narrow) - normalized(*wide)) > _MAX_NARROW_ERROR
    )
    node, numbers = wide if widen else narrow

    offset = np.tile(zero - ZERO, node.heads) * CONTEXT_STEPS
    contexts = calibration.moments[f"{origin.name}/attended"].scaled(
        CONTEXT_STEPS / per_head, offset
    )
    output = Observed(kernel, bias, contexts)
    epsilon = math.sqrt(node.channels * LAYER_NORM_EPSILON)
    unit = max((output.reach(MAX_CONTEXT) + 128 * scale).max(), epsilon) / ROOM
    # The largest multiplier gets 8 bits, and the sums give up as many as that needs.
    shift = int(np.clip(8 - np.log2(np.abs(kernel).max() / 127 / unit + TINY), 0, 30))
    return node, numbers | {
        **output.round(unit, shift=shift).named("output_"),
        "output_shift": int32(shift),
        "skip": int32(scale / unit),
        "epsilon": int32(max(epsilon / unit / 2**RESIDUAL_SHIFT, 1)),
    }


def pooled_coding(tokens: int, channels: int) -> Coding:
    """Of the features that attention gives."""
    unit = token_unit(channels) * 2 ** (tokens - 1).bit_length() / tokens
    return Coding(np.full(channels, unit), np.zeros(channels))


def token_unit(channels: int) -> float:
    """The real value of one step of `reference.normalized`."""
    return math.sqrt(channels) / 2**NORM_BITS


def _queries(
    node: IntegerNode, layer: Observed, peaks: Floats, gate_scale: Floats, max_shift: int
) -> Numbers:
    finer = 2 ** (AFFINE_SHIFT - WIDE_QUERY_SHIFT) if node.wide_queries else 1
    needed = np.maximum(peaks / 127, layer.reach() * 2**AFFINE_SHIFT / ROOM)
    steps = needed.reshape(node.heads, -1).max(1) / finer / EXP_STEP + TINY
    gate_span = gate_scale * 2**GATE_SHIFT / EXP_STEP
    steps = np.maximum(steps, gate_span / max_gate(node))
    shift = int(np.clip(np.floor(np.log2(max_sharpness(node) / steps.max())), 1, max_shift))
    sharpness = np.ceil(steps * 2**shift)
    scale = np.repeat(sharpness / 2**shift * EXP_STEP * finer, node.channels)
    gate = {"gate_multiplier": int32(gate_span * 2**shift / sharpness)} if node.gated else {}
    return gate | {
        **layer.to_int8(Coding(scale, np.zeros_like(scale)), 0.5 / finer).named("query_"),
        # A head past the limit already gives all its weight to the best score.
        "sharpness": int32(np.minimum(sharpness, max_sharpness(node))),
        "score_shift": int32(shift),
    }
