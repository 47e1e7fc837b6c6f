"""What every importer's layer-by-layer translation goes through, to become a network of maps."""

from typing import Any

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.graph.passes import scales
from omniflex_edge.graph.passes.fold import drop_identity, fuse_activation
from omniflex_edge.graph.passes.functions import find_function
from omniflex_edge.graph.passes.layout import to_maps
from omniflex_edge.graph.quantization import compact, real


def simplify(translated: Network) -> Network:
    draft = to_maps(Draft.of(translated))
    draft.apply(
        _reshape_inputs, _constant_operands, drop_identity, _find_contrast, _find_self_attention
    )
    draft.apply(find_function, _activate_earlier, scales.merge_bias, fuse_activation)
    if not scales.attach(draft):
        draft.apply(fuse_activation)
    return draft.network()


def _reshape_inputs(draft: Draft, node: DraftNode) -> None:
    """An input is a row of bytes, and so has whichever shape it is first given."""
    if not isinstance(node.op, ops.Reshape) or (source := node.inputs[0]) not in draft.inputs:
        return
    is_flat = node.op.shape[:2] == (1, 1)  # which a dense layer reads just as well from a map
    if not is_flat and sum(source in each.inputs for each in draft.nodes) == 1:
        draft.inputs[source] = draft.shapes[source] = node.op.shape
        draft.bypass(node)


def _constant_operands(draft: Draft, node: DraftNode) -> None:
    """Arithmetic with a constant becomes a scaling of each channel, or a position bias."""
    if not isinstance(node.op, ops.Add | ops.Subtract | ops.Multiply):
        return
    for place, operand in enumerate(map(draft.producer, node.inputs)):
        other, shape = node.inputs[1 - place], draft.shapes[node.name]
        if not (operand and isinstance(operand.op, ops.Constant) and draft.shapes[other] == shape):
            continue
        value = compact(operand.weights["value"])
        gain, offset = (
            (value, np.zeros(1)) if isinstance(node.op, ops.Multiply) else (np.ones(1), value)
        )
        if isinstance(node.op, ops.Subtract):
            gain, offset = (gain, -offset) if place else (-gain, offset)
        if value.shape[:2] == (1, 1):
            node.op = ops.Scale(gain=gain.ravel().tolist(), offset=offset.ravel().tolist())
        elif (gain == 1).all():
            node.op, node.weights = ops.PositionBias(), {"bias": np.broadcast_to(offset, shape)}
        else:
            return
        node.inputs = [other]
        return


def _activate_earlier(draft: Draft, node: DraftNode) -> None:
    """A ReLU goes ahead of what only moves or joins values, and so can join the layers before."""
    before = draft.feeder(node)
    if not (
        isinstance(node.op, ops.Activate)
        and before
        and (before.op.MOVES or isinstance(before.op, ops.Concat))
    ):
        return
    if all(map(draft.sole_producer, before.inputs)):
        added = [draft.add(node.op, [name], before=before) for name in before.inputs]
        before.inputs = [each.name for each in added]
        draft.bypass(node)
        for each in added:
            _activate_earlier(draft, each)


def _find_contrast(draft: Draft, node: DraftNode) -> None:
    """`max_pool(x) - x`, with or without a ReLU, since it is never negative."""
    before = draft.feeder(node)
    if (
        node.op == ops.Activate(activation="relu")
        and before
        and isinstance(before.op, ops.Contrast)
    ):
        draft.bypass(node)
    elif isinstance(node.op, ops.Subtract) and before and isinstance(before.op, ops.MaxPool):
        contrast, (_, x) = ops.Contrast(size=before.op.window.size[0]), node.inputs
        if before.inputs == [x] and before.op == contrast.pool(draft.shapes[x]):
            node.op, node.inputs = contrast, [x]


def _find_self_attention(draft: Draft, node: DraftNode) -> None:
    """The paper's `LayerNorm(x + attention(x))`, whose every head is as wide as `x`."""
    total = draft.feeder(node)
    if node.op != ops.LayerNorm(epsilon=LAYER_NORM_EPSILON) or not total or total.op != ops.Add():
        return
    for x, attended in (total.inputs, total.inputs[::-1]):
        output = _projection(draft, attended)
        core, width = output and draft.feeder(output), draft.shapes[x][2]
        if not (output and core and isinstance(core.op, ops.DotAttention)):
            continue
        heads, parts = core.op.heads, [_projection(draft, name) for name in core.inputs]
        own = [
            p for p in parts if p and p.inputs == [x] and draft.shapes[p.name][2] == heads * width
        ]
        if len(own) < 3:
            continue
        op, weights = ops.SelfAttention(heads=heads), dict[str, Any]()
        gains = core.op.scale * width**0.5, 1, 1, 1
        for name, part, gain in zip(
            ("query", "key", "value", "output"), (*own, output), gains, strict=True
        ):
            bias = part.weights.get("bias", np.zeros(draft.shapes[part.name][2]))
            weights |= {
                f"{name}_kernel": gain * real(part.weights["kernel"]),
                f"{name}_bias": gain * real(bias),
            }
        weights |= {f"norm_{part}": array for part, array in node.weights.items()}
        shapes = op.weight_shapes(draft.shapes[x])
        node.op, node.inputs = op, [x]
        node.weights = {part: weights[part].reshape(shape) for part, shape in shapes.items()}
        return


def _projection(draft: Draft, name: str) -> DraftNode | None:
    node = draft.sole_producer(name)
    linear = node and isinstance(node.op, ops.Conv) and node.activation == "linear"
    return node if node and linear and node.op.positionwise else None
