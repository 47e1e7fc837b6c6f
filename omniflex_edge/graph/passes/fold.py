"""Exact rewrites of a network. `fold` gives the graph that every exported format runs.

Which rewrites apply depends on the graph alone, never on its weights, so a shape can be costed
before it is trained. docs/models.md derives the paper's fold.
"""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.graph import Graph
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.quantization import Quantized, moved
from omniflex_edge.graph.window import Window


def fold(network: Network) -> Network:
    """The same function in the operators that back ends lower, each product with a bias."""
    draft = Draft.of(network)
    if network.quantization:  # Each value is rounded, so only what moves values can go.
        draft.apply(_give_bias, _fold_padding, _reorder_dense, _keep_scale)
        return draft.network()
    draft.apply(
        drop_identity,
        _give_bias,
        fuse_activation,
        _fold_padding,
        _join_scales,
        _fold_input_scale,
        _fold_attention,
        _to_depthwise,
        _merge_backwards,
        _gather_earlier,
        _hoist_mean,
        _merge_forwards,
        _reorder_dense,
        _merge_head,
    )
    return draft.network()


def folded_graph(graph: Graph) -> Graph:
    return fold(_placeholder(graph)).graph


def hoist_means(graph: Graph) -> Graph:
    """The one rewrite that keeps every weight as it is, and so can speed up training."""
    draft = Draft.of(_placeholder(graph))
    draft.apply(_hoist_mean)
    return draft.graph()


def _placeholder(graph: Graph) -> Network:
    return Network(graph, {name: np.ones(shape) for name, shape in graph.weight_shapes.items()})


def drop_identity(draft: Draft, node: DraftNode) -> None:
    if isinstance(node.op, ops.Dropout | ops.Identity) or node.op in (ops.Activate(), ops.Scale()):
        draft.bypass(node)


def _give_bias(draft: Draft, node: DraftNode) -> None:
    if isinstance(node.op, ops.Convolution | ops.Dense) and not node.op.bias:
        node.change(bias=True)
        node.weights["bias"] = np.zeros(draft.shapes[node.name][2])


def fuse_activation(draft: Draft, node: DraftNode) -> None:
    before = draft.feeder(node)
    if isinstance(node.op, ops.Activate) and before and isinstance(before.op, ops.Activated):
        both = before.op.activation, node.op.activation
        before.change(activation="relu6" if "relu6" in both else "relu")
        draft.bypass(node)


def _fold_padding(draft: Draft, node: DraftNode) -> None:
    while isinstance(node.op, ops.Convolution) and not node.op.fill:
        before = draft.producer(node.inputs[0])
        if not (before and isinstance(before.op, ops.Pad) and (added := before.op.window)):
            return
        if draft.quantization.get(before.name) != draft.quantization.get(before.inputs[0]):
            return
        padding = tuple(map(sum, zip(node.op.window.padding, added.padding, strict=True)))
        node.change(window=node.op.window.model_copy(update={"padding": padding}))
        node.inputs = list(before.inputs)


def _reorder_dense(draft: Draft, node: DraftNode) -> None:
    """A dense layer reads a value as it lies, with its kernel's rows in that order."""
    before = draft.feeder(node)
    if (
        isinstance(node.op, ops.Dense)
        and before
        and isinstance(before.op, ops.Reshape | ops.Transpose)
    ):
        order = before.op.sources(draft.shapes[before.inputs[0]]).ravel().argsort()
        node.weights["kernel"] = moved(node.weights["kernel"], lambda kernel: kernel[order])
        draft.bypass(before)


def _keep_scale(draft: Draft, node: DraftNode) -> None:
    """Where a file changes the scale in an operator that cannot, something that can does it."""
    op, held = node.op, draft.quantization
    if (
        not op.KEEPS_SCALE
        or isinstance(op, ops.Activate)
        or held[node.name] == held[node.inputs[0]]
    ):
        return
    shape = draft.shapes[node.inputs[0]]
    if not isinstance(op, ops.AveragePool) or any(op.window.padding):
        added = draft.append_to(node, "rescaled", ops.Scale(), {})
        held |= {added.name: held[node.name], node.name: held[node.inputs[0]]}
    elif not op.window.covers(shape):
        ones = np.ones((*op.window.size, shape[2], 1), np.int8)
        node.op = ops.DepthwiseConv(window=op.window)
        node.weights = {
            "kernel": Quantized(ones, np.array(1 / op.window.taps)),
            "bias": np.zeros(shape[2]),
        }


def _join_scales(draft: Draft, node: DraftNode) -> None:
    before = draft.feeder(node)
    if isinstance(node.op, ops.Scale) and before and isinstance(before.op, ops.Scale):
        gain, offset = np.array(node.op.gain), np.array(node.op.offset)
        node.op = ops.Scale(gain=gain * before.op.gain, offset=gain * before.op.offset + offset)
        draft.bypass(before)


def _fold_input_scale(draft: Draft, node: DraftNode) -> None:
    """A convolution reads plain pixels, and pads with the pixel that scaling would make zero."""
    before = draft.feeder(node)
    if not (before and isinstance(before.op, ops.Scale) and before.inputs[0] in draft.inputs):
        return
    if isinstance(node.op, ops.Convolution) and any(node.op.window.padding) and all(before.op.gain):
        gain, offset = before.op.constants(draft.shapes[before.name][2])
        fill = (np.array(node.op.fill or 0) - offset) / gain
        if fill.min() >= 0 and fill.max() <= 1:
            _scale_inputs(node, gain, offset)
            node.change(fill=tuple(fill.tolist()) if fill.any() else ())
            draft.bypass(before)


def _fold_attention(draft: Draft, node: DraftNode) -> None:
    if isinstance(node.op, ops.SelfAttention):
        gain, offset = node.weights["norm_gamma"], node.weights["norm_beta"]
        node.weights, node.op = node.op.fold(node.weights), node.op.folded
        draft.append_to(node, "gain", ops.DepthwiseConv(), _channelwise(gain, offset))


def _to_depthwise(draft: Draft, node: DraftNode) -> None:
    """What is left of these kinds becomes a 1x1 depthwise convolution, which may yet merge."""
    channels, op = draft.shapes[node.name][2], node.op
    gain, offset = ops.Scale().constants(channels)
    match op:
        case ops.BatchNorm():
            gain, offset = op.gain_and_offset(node.weights)
            node.op = ops.DepthwiseConv(activation=op.activation)
        case ops.Gain():
            gain, node.op = node.weights["gamma"], ops.DepthwiseConv()
        case ops.Scale():
            gain, offset = op.constants(channels)
            node.op = ops.DepthwiseConv()
        case ops.Activate():
            node.op = ops.DepthwiseConv(activation=op.activation)
        case ops.Pad() if op.window:
            node.op = ops.DepthwiseConv(window=op.window)
        case _:
            return
    node.weights = _channelwise(gain, offset)


def _merge_backwards(draft: Draft, node: DraftNode) -> None:
    """A scaling of each channel joins the linear layer before it."""
    before = draft.feeder(node)
    if not (
        _is_channelwise(node) and before and isinstance(before.op, ops.Convolution | ops.Dense)
    ):
        return
    if before.activation == "linear":
        gain, w = node.weights["kernel"].ravel(), before.weights
        w["kernel"] = (w["kernel"].reshape(-1, len(gain)) * gain).reshape(w["kernel"].shape)
        w["bias"] = w["bias"] * gain + node.weights["bias"]
        before.change(activation=node.activation)
        draft.bypass(node)


def _gather_earlier(draft: Draft, node: DraftNode) -> None:
    """Positions that nothing reads are not computed, as all but a last layer's class token."""
    before = draft.feeder(node)
    if not (isinstance(node.op, ops.Gather) and before and node.op.indices[2] is None):
        return
    own, whole = draft.shapes[node.name], draft.shapes[before.name]
    count = 1 if isinstance(before.op, ops.DotAttention) else len(before.inputs)
    alike = all(draft.shapes[name][:2] == whole[:2] for name in before.inputs[:count])
    if not (before.op.ELEMENTWISE or before.op.positionwise) or not alike or own[:2] >= whole[:2]:
        return
    gathers = []
    for place, name in enumerate(before.inputs[:count]):
        same = (each for each in draft.nodes if (each.op, each.inputs) == (node.op, [name]))
        if gather := next(same, None):  # It may come later, for another reader.
            at = min(draft.nodes.index(gather), draft.nodes.index(before))
            draft.nodes.remove(gather)
            draft.nodes.insert(at, gather)
        gathers.append(gather or draft.add(node.op, [name], before=before))
        before.inputs[place] = gathers[-1].name
    draft.shapes[before.name] = own
    draft.bypass(node)
    for gather in gathers:
        if gather in draft.nodes:
            _gather_earlier(draft, gather)


def _hoist_mean(draft: Draft, node: DraftNode) -> None:
    """A mean moves ahead of whatever is linear, which then runs once and not at every position."""
    before = draft.feeder(node)
    if not (isinstance(node.op, ops.Mean) and before and before.activation == "linear"):
        return
    if isinstance(before.op, ops.Add | ops.Gain) or _is_pointwise(before):
        means = [draft.add(ops.Mean(), [x], before=before, name=f"{x}_mean") for x in before.inputs]
        before.inputs = [mean.name for mean in means]
        draft.shapes[before.name] = draft.shapes[node.name]
        draft.bypass(node)
        for mean in means:
            _hoist_mean(draft, mean)


def _merge_forwards(draft: Draft, node: DraftNode) -> None:
    """A scaling of each channel joins the unpadded layer after it."""
    before = draft.feeder(node)
    if not (before and _is_channelwise(before) and before.activation == "linear"):
        return
    unpadded = isinstance(node.op, ops.Convolution) and not any(node.op.window.padding)
    if unpadded or isinstance(node.op, ops.Dense):
        _scale_inputs(node, before.weights["kernel"].ravel(), before.weights["bias"])
        draft.bypass(before)


def _merge_head(draft: Draft, head: DraftNode) -> None:
    """A last dense layer absorbs the sums and linear layers between it and the means."""
    is_last = isinstance(head.op, ops.Dense) and head.name in draft.outputs
    if not is_last or draft.shapes[head.inputs[0]][:2] != (1, 1):
        return
    rows: dict[str, Floats] = {}

    def absorb(name: str, kernel: Floats) -> None:
        node = draft.sole_producer(name)
        if node is None or node.activation != "linear" or not _is_absorbed(draft, node):
            rows[name] = rows.get(name, 0) + kernel
            return
        if node.weights:
            head.weights["bias"] = head.weights["bias"] + node.weights["bias"] @ kernel
            matrix = node.weights["kernel"][0, 0]
            kernel = matrix * kernel if _is_channelwise(node) else matrix @ kernel
        for source in node.inputs:
            absorb(source, kernel)

    absorb(head.inputs[0], head.weights["kernel"])
    head.inputs, head.weights["kernel"] = list(rows), np.concatenate(list(rows.values()))
    if len(rows) > 1:
        head.inputs = [draft.add(ops.Concat(), head.inputs, before=head, name="pooled").name]


def _is_absorbed(draft: Draft, node: DraftNode) -> bool:
    if isinstance(node.op, ops.Conv) and _is_pointwise(node):
        # Undoing a bottleneck would make the last layer larger.
        return draft.shapes[node.inputs[0]][2] <= node.op.channels
    alike = all(draft.shapes[name] == draft.shapes[node.name] for name in node.inputs)
    return (isinstance(node.op, ops.Add) and alike) or _is_channelwise(node)


def _is_pointwise(node: DraftNode) -> bool:
    return isinstance(node.op, ops.Convolution) and node.op.window == Window()


def _is_channelwise(node: DraftNode) -> bool:
    return (
        isinstance(node.op, ops.DepthwiseConv) and node.op.multiplier == 1 and _is_pointwise(node)
    )


def _channelwise(gain: Floats, offset: Floats) -> dict[str, Floats]:
    return {"kernel": gain.reshape(1, 1, -1, 1), "bias": offset}


def _scale_inputs(node: DraftNode, gain: Floats, offset: Floats) -> None:
    """Make a layer that read `x * gain + offset` read `x`."""
    w = node.weights
    kernel = w["kernel"].reshape(-1, len(gain), w["kernel"].shape[-1])
    shift = kernel.sum(0) * offset[:, None]
    depthwise = isinstance(node.op, ops.DepthwiseConv)
    w["bias"] = w["bias"] + (shift.ravel() if depthwise else shift.sum(0))
    w["kernel"] = (kernel * gain[:, None]).reshape(w["kernel"].shape)
