"""Exact rewrites of a network. `fold` gives the graph that every exported format runs.

Which rewrites apply depends on the graph alone, never on its weights, so a shape can be costed
before it is trained. docs/models.md derives the paper's fold.
"""

from collections.abc import Callable

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.graph import IMAGE, Graph
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.ops.base import Floats

_Pass = Callable[[Draft, DraftNode], None]


def fold(network: Network) -> Network:
    """The same function in `FoldedOp` operators, each with a bias. An int8 import is left alone."""
    if network.quantization:
        return network
    draft = Draft(network)
    passes: list[_Pass] = [
        _drop_identity,
        _give_bias,
        _fuse_activation,
        _fold_padding,
        _join_scales,
        _fold_input_scale,
        _fold_attention,
        _to_depthwise,
        _merge_backwards,
        _hoist_mean,
        _merge_forwards,
    ]
    for rewrite in passes:
        draft.apply(rewrite)
    _merge_head(draft)
    return draft.network()


def folded_graph(graph: Graph) -> Graph:
    return fold(_placeholder(graph)).graph


def hoist_means(graph: Graph) -> Graph:
    """The one rewrite that keeps every weight as it is, and so can speed up training."""
    draft = Draft(_placeholder(graph))
    draft.apply(_hoist_mean)
    return draft.graph()


def _placeholder(graph: Graph) -> Network:
    return Network(graph, {name: np.ones(shape) for name, shape in graph.weight_shapes.items()})


def _drop_identity(draft: Draft, step: DraftNode) -> None:
    if isinstance(step.op, ops.Dropout) or step.op in (ops.Activate(), ops.Scale()):
        draft.bypass(step)


def _give_bias(draft: Draft, step: DraftNode) -> None:
    if isinstance(step.op, ops.Convolution | ops.Dense) and not step.op.bias:
        step.change(bias=True)
        step.weights["bias"] = np.zeros(draft.shapes[step.name][2])


def _fuse_activation(draft: Draft, step: DraftNode) -> None:
    before = draft.feeder(step)
    if isinstance(step.op, ops.Activate) and before and isinstance(before.op, ops.Activated):
        both = before.op.activation, step.op.activation
        before.change(activation="relu6" if "relu6" in both else "relu")
        draft.bypass(step)


def _fold_padding(draft: Draft, step: DraftNode) -> None:
    before = draft.feeder(step)
    if not (isinstance(step.op, ops.Conv | ops.DepthwiseConv) and not step.op.fill):
        return
    if before and isinstance(before.op, ops.Pad):
        padding = tuple(map(sum, zip(step.op.window.padding, before.op.padding, strict=True)))
        step.change(window=step.op.window.model_copy(update={"padding": padding}))
        draft.bypass(before)


def _join_scales(draft: Draft, step: DraftNode) -> None:
    before = draft.feeder(step)
    if isinstance(step.op, ops.Scale) and before and isinstance(before.op, ops.Scale):
        gain, offset = np.array(step.op.gain), np.array(step.op.offset)
        step.op = ops.Scale(gain=gain * before.op.gain, offset=gain * before.op.offset + offset)
        draft.bypass(before)


def _fold_input_scale(draft: Draft, step: DraftNode) -> None:
    """A convolution reads plain pixels, and pads with the pixel that scaling would make zero."""
    before = draft.feeder(step)
    if not (before and isinstance(before.op, ops.Scale) and before.inputs == [IMAGE]):
        return
    if isinstance(step.op, ops.Convolution) and any(step.op.window.padding) and all(before.op.gain):
        gain, offset = _constants(before.op, draft.shapes[IMAGE][2])
        fill = (np.array(step.op.fill or 0) - offset) / gain
        if fill.min() >= 0 and fill.max() <= 1:
            _scale_inputs(step, gain, offset)
            step.change(fill=tuple(fill.tolist()) if fill.any() else ())
            draft.bypass(before)


def _fold_attention(draft: Draft, step: DraftNode) -> None:
    if isinstance(step.op, ops.SelfAttention):
        gain, offset = step.weights["norm_gamma"], step.weights["norm_beta"]
        step.weights, step.op = step.op.fold(step.weights), step.op.folded
        draft.append_to(step, "gain", ops.DepthwiseConv(), _channelwise(gain, offset))


def _to_depthwise(draft: Draft, step: DraftNode) -> None:
    """What is left of these kinds becomes a 1x1 depthwise convolution, which may yet merge."""
    channels, op = draft.shapes[step.name][2], step.op
    gain, offset = _constants(ops.Scale(), channels)
    match op:
        case ops.BatchNorm():
            gain, offset = op.gain_and_offset(step.weights)
            step.op = ops.DepthwiseConv(activation=op.activation)
        case ops.Gain():
            gain, step.op = step.weights["gamma"], ops.DepthwiseConv()
        case ops.Scale():
            gain, offset = _constants(op, channels)
            step.op = ops.DepthwiseConv()
        case ops.Activate():
            step.op = ops.DepthwiseConv(activation=op.activation)
        case ops.Pad():
            step.op = ops.DepthwiseConv(window=op.window)
        case _:
            return
    step.weights = _channelwise(gain, offset)


def _merge_backwards(draft: Draft, step: DraftNode) -> None:
    """A scaling of each channel joins the linear layer before it."""
    before = draft.feeder(step)
    if not (
        _is_channelwise(step) and before and isinstance(before.op, ops.Convolution | ops.Dense)
    ):
        return
    if before.activation == "linear":
        gain, w = step.weights["kernel"].ravel(), before.weights
        w["kernel"] = (w["kernel"].reshape(-1, len(gain)) * gain).reshape(w["kernel"].shape)
        w["bias"] = w["bias"] * gain + step.weights["bias"]
        before.change(activation=step.activation)
        draft.bypass(step)


def _hoist_mean(draft: Draft, step: DraftNode) -> None:
    """A mean moves ahead of whatever is linear, which then runs once and not at every position."""
    before = draft.feeder(step)
    if not (isinstance(step.op, ops.Mean) and before and before.activation == "linear"):
        return
    if isinstance(before.op, ops.Add | ops.Gain) or _is_pointwise(before):
        means = [draft.prepend_to(before, i, "mean", ops.Mean()) for i in range(len(before.inputs))]
        draft.shapes[before.name] = draft.shapes[step.name]
        draft.bypass(step)
        for mean in means:
            _hoist_mean(draft, mean)


def _merge_forwards(draft: Draft, step: DraftNode) -> None:
    """A scaling of each channel joins the unpadded layer after it."""
    before = draft.feeder(step)
    if not (before and _is_channelwise(before) and before.activation == "linear"):
        return
    unpadded = isinstance(step.op, ops.Convolution) and not any(step.op.window.padding)
    if unpadded or isinstance(step.op, ops.Dense):
        _scale_inputs(step, before.weights["kernel"].ravel(), before.weights["bias"])
        draft.bypass(before)


def _merge_head(draft: Draft) -> None:
    """The classifier absorbs the sums and linear layers between it and the means."""
    head = draft.steps[-1]
    if not isinstance(head.op, ops.Dense) or draft.shapes[head.inputs[0]][:2] != (1, 1):
        return
    rows: dict[str, Floats] = {}

    def absorb(name: str, kernel: Floats) -> None:
        step = draft.sole_producer(name)
        if step is None or step.activation != "linear" or not _is_absorbed(draft, step):
            rows[name] = rows.get(name, 0) + kernel
            return
        if step.weights:
            head.weights["bias"] = head.weights["bias"] + step.weights["bias"] @ kernel
            matrix = step.weights["kernel"][0, 0]
            kernel = matrix * kernel if _is_channelwise(step) else matrix @ kernel
        for source in step.inputs:
            absorb(source, kernel)
        absorbed.append(step)

    absorbed: list[DraftNode] = []
    absorb(head.inputs[0], head.weights["kernel"])
    draft.steps = [step for step in draft.steps if step not in absorbed]
    head.inputs, head.weights["kernel"] = list(rows), np.concatenate(list(rows.values()))
    if len(rows) > 1:
        joined = DraftNode(draft.new_name("pooled"), ops.Concat(), head.inputs, {})
        draft.steps.insert(-1, joined)
        head.inputs = [joined.name]


def _is_absorbed(draft: Draft, step: DraftNode) -> bool:
    if isinstance(step.op, ops.Conv) and _is_pointwise(step):
        # Undoing a bottleneck would make the classifier larger.
        return draft.shapes[step.inputs[0]][2] <= step.op.channels
    return isinstance(step.op, ops.Add) or _is_channelwise(step)


def _is_pointwise(step: DraftNode) -> bool:
    return isinstance(step.op, ops.Convolution) and step.op.window == ops.Window()


def _is_channelwise(step: DraftNode) -> bool:
    return (
        isinstance(step.op, ops.DepthwiseConv) and step.op.multiplier == 1 and _is_pointwise(step)
    )


def _channelwise(gain: Floats, offset: Floats) -> dict[str, Floats]:
    return {"kernel": gain.reshape(1, 1, -1, 1), "bias": offset}


def _constants(scale: ops.Scale, channels: int) -> tuple[Floats, Floats]:
    return np.broadcast_to(scale.gain, channels), np.broadcast_to(scale.offset, channels)


def _scale_inputs(step: DraftNode, gain: Floats, offset: Floats) -> None:
    """Make a layer that read `x * gain + offset` read `x`."""
    w = step.weights
    kernel = w["kernel"].reshape(-1, len(gain), w["kernel"].shape[-1])
    shift = kernel.sum(0) * offset[:, None]
    depthwise = isinstance(step.op, ops.DepthwiseConv)
    w["bias"] = w["bias"] + (shift.ravel() if depthwise else shift.sum(0))
    w["kernel"] = (kernel * gain[:, None]).reshape(w["kernel"].shape)
