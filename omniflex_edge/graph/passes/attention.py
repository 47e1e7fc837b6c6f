"""Finding attention among a file's loose operators, and the paper's layer around it."""

import math
from typing import Any

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.graph.quantization import real

_UNCHANGED = ops.Identity | ops.Dropout | ops.Reshape


def find_attention(draft: Draft, node: DraftNode) -> None:
    """`softmax(queries @ keys) @ values`, with any scalings. All leading axes count as heads."""
    if not isinstance(node.op, ops.MatMul):
        return
    scale, gate, step, has_softmax = 1.0, list[str](), draft.feeder(node), False
    while step and not isinstance(step.op, ops.MatMul):
        source = step.inputs[0] if step.inputs else ""
        if draft.shapes[step.name][-1] != draft.shapes[node.inputs[0]][-1]:
            return
        if step.op == ops.Softmax() and not has_softmax:
            has_softmax = True
        elif has_softmax and (scaling := _scaling(draft, step)):
            scale, source = scale * scaling[0], scaling[1]
        elif has_softmax and step.op == ops.Add() and scale == 1 and not gate:
            bias, source = sorted(step.inputs, key=lambda name: math.prod(draft.shapes[name]))
            gate = [bias]
        elif not isinstance(step.op, _UNCHANGED) and step.op != ops.Activate():
            return
        step = draft.sole_producer(source)
    if not (step and has_softmax) or draft.shapes[step.name][-2] != draft.shapes[node.name][-2]:
        return
    heads, keys = math.prod(draft.shapes[node.name][:-2]), draft.shapes[step.name][-1]
    if any(draft.shapes[x][-2] > 1 or math.prod(draft.shapes[x]) != heads * keys for x in gate):
        return
    scale *= _take_scalings(draft, step, 0) * _take_scalings(draft, step, 1)

    def turned(name: str, split: Shape, order: Shape, shape: Shape) -> str:
        op = ops.Transpose(split=split, order=order, shape=shape)
        return draft.add(op, [name], before=node).name

    def tokens(name: str, order: Shape) -> str:
        """From a matrix for each head, to a row for each token."""
        split = heads, *draft.shapes[name][-2:]
        return turned(name, split, order, (split[order[0]], heads * split[order[2]]))

    inputs = [
        tokens(step.inputs[0], (1, 0, 2)),
        tokens(step.inputs[1], (2, 0, 1)),
        tokens(node.inputs[1], (1, 0, 2)),
        *(tokens(name, (2, 0, 1)) for name in gate),
    ]
    context = draft.add(ops.DotAttention(heads=heads, scale=scale), inputs, {}, node.label, node)
    *_, count, depth = shape = draft.shapes[node.name]
    draft.redirect(node.name, turned(context.name, (count, heads, depth), (1, 0, 2), shape))
    draft.prune()


def _scaling(draft: Draft, node: DraftNode) -> tuple[float, str] | None:
    """If a node multiplies by one number: that number, and the value."""
    if isinstance(node.op, ops.Scale) and node.op.uniform and node.op.offset == (0,):
        return node.op.gain[0], node.inputs[0]
    for factor, x in (node.inputs, node.inputs[::-1]) if node.op == ops.Multiply() else ():
        constant = draft.producer(factor)
        if constant and isinstance(constant.op, ops.Constant) and max(constant.op.shape) == 1:
            return real(constant.weights["value"]).item(), x
    return None


def _take_scalings(draft: Draft, node: DraftNode, place: int) -> float:
    """Remove those that lead to one of a node's inputs, and return their product."""
    scale, step = 1.0, draft.sole_producer(node.inputs[place])
    while step and ((scaling := _scaling(draft, step)) or step.op.MOVES):
        if scaling:
            scale, step.inputs = scale * scaling[0], [scaling[1]]
            draft.bypass(step)
        step = draft.sole_producer(step.inputs[0])
    return scale


def split_projection(draft: Draft, node: DraftNode) -> None:
    """One layer that gives queries, keys and values side by side becomes three."""
    for part in map(
        draft.sole_producer, node.inputs if isinstance(node.op, ops.DotAttention) else ()
    ):
        if not (part and isinstance(part.op, ops.Gather) and not any(part.op.indices[:2])):
            continue
        if (whole := draft.producer(part.inputs[0])) and _is_projection(whole):
            channels = list(part.op.indices[2] or ())
            part.op, part.inputs = whole.op, list(whole.inputs)
            part.weights = {key: real(w)[..., channels] for key, w in whole.weights.items()}
            part.label = whole.label
            part.change(channels=len(channels))


def find_self_attention(draft: Draft) -> None:
    """The paper's `LayerNorm(x + attention(x))`, if all of a model's attention is of that form."""
    cores = [node for node in draft.nodes if isinstance(node.op, ops.DotAttention)]
    found = [(node, layer) for node in draft.nodes if (layer := _self_attention(draft, node))]
    forms = {(layer.op, draft.shapes[node.name]) for node, layer in found}
    if len(found) == len(cores) and len(forms) == 1:
        for node, layer in found:
            node.op, node.inputs, node.weights = layer.op, layer.inputs, layer.weights
        draft.prune()
    elif gated := [node for node in cores if len(node.inputs) > 3]:
        raise ValueError(f"its attention ({gated[0].label}) has a mask or a bias in its scores")


def _self_attention(draft: Draft, node: DraftNode) -> DraftNode | None:
    """Its every head is as wide as `x`."""
    total = draft.feeder(node)
    if node.op != ops.LayerNorm(epsilon=LAYER_NORM_EPSILON) or not total or total.op != ops.Add():
        return None
    for x, attended in (total.inputs, total.inputs[::-1]):
        output = draft.sole_producer(attended)
        core, width = output and draft.feeder(output), draft.shapes[x][2]
        if not (output and _is_projection(output) and core):
            continue
        if not isinstance(core.op, ops.DotAttention):
            continue
        heads, parts = core.op.heads, map(draft.sole_producer, core.inputs[:3])
        own = [p for p in parts if p and _is_projection(p) and p.inputs == [x]]
        if [draft.shapes[part.name][2] for part in own] != [heads * width] * 3:
            continue
        op, weights = ops.SelfAttention(heads=heads), dict[str, Any]()
        gains = core.op.scale * width**0.5, 1, 1, 1
        names = "query", "key", "value", "output"
        for name, part, gain in zip(names, (*own, output), gains, strict=True):
            bias = part.weights.get("bias", np.zeros(draft.shapes[part.name][2]))
            weights[f"{name}_kernel"] = gain * real(part.weights["kernel"])
            weights[f"{name}_bias"] = gain * real(bias)
        weights |= {f"norm_{part}": array for part, array in node.weights.items()}
        shapes = op.weight_shapes(draft.shapes[x])
        weights = {part: weights[part].reshape(shape) for part, shape in shapes.items()}
        return DraftNode(node.name, op, [x, *core.inputs[3:]], weights)
    return None


def _is_projection(node: DraftNode) -> bool:
    return isinstance(node.op, ops.Conv) and node.activation == "linear" and node.op.positionwise
