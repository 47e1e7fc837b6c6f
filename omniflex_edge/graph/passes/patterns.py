"""What every importer's layer-by-layer translation goes through, to become a network of maps."""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.passes import attention, scales
from omniflex_edge.graph.passes.fold import drop_identity, fuse_activation
from omniflex_edge.graph.passes.functions import find_function
from omniflex_edge.graph.passes.layout import to_maps
from omniflex_edge.graph.passes.norms import find_layer_norm
from omniflex_edge.graph.quantization import compact

_ONLY_IN_FLOAT = ops.MatMul | ops.DotAttention | ops.LayerNorm
"""Their integers are ours to choose, so a quantized file with one of these is calibrated anew."""


def simplify(translated: Network) -> Network:
    draft = Draft.of(translated)
    if any(isinstance(node.op, _ONLY_IN_FLOAT) for node in draft.nodes):
        scales.drop(draft)
    draft.apply(find_layer_norm, attention.find_attention)
    if left := [node.label or node.name for node in draft.nodes if isinstance(node.op, ops.MatMul)]:
        raise ValueError(
            f"it multiplies two computed matrices ({left[0]}), which is supported only in "
            "attention without a mask or a bias"
        )
    draft = to_maps(draft)
    draft.apply(_reshape_inputs, _constant_operands, drop_identity, _find_contrast)
    draft.apply(find_function, _activate_earlier, scales.merge_bias, fuse_activation)
    draft.apply(attention.split_projection)
    attention.find_self_attention(draft)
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
