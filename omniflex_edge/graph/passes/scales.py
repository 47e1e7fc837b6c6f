"""Moving a quantized file's scales from its rounding steps onto the values themselves."""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.quantization import Quantization, Quantized, compact, real


def merge_bias(draft: Draft, node: DraftNode) -> None:
    """An offset straight after a product is its bias, so no rounding falls between them."""
    before = draft.feeder(node)
    if not (isinstance(node.op, ops.Scale) and node.op.gain == (1,) and before):
        return
    if isinstance(before.op, ops.Convolution | ops.Dense) and before.activation == "linear":
        _, offset = node.op.constants(draft.shapes[node.name][2])
        before.weights["bias"] = real(before.weights.get("bias", np.zeros(1))) + offset
        before.change(bias=True)
        draft.bypass(node)


def attach(draft: Draft) -> bool:
    """Whether the file computes wholly in int8. If it does not, it becomes a float network."""
    held: dict[str, Quantization] = {}
    for node in list(draft.nodes):
        if isinstance(node.op, ops.Quantize):
            (source,) = node.inputs
            if source not in held and _rounded_alike(draft, source):
                _give(draft, source, node.op.to, held)
            held[node.name] = node.op.to
        elif isinstance(node.op, ops.Constant):
            held[node.name] = _covering(real(node.weights["value"]))
        elif _keeps_scale(draft, node, held):
            held[node.name] = held[node.inputs[0]]
        elif not _rounded_alike(draft, node.name) and (reach := _reach(node, held)):
            held[node.name] = reach
    values = [*draft.inputs, *(node.name for node in draft.nodes)]
    if not held.keys() >= set(values):
        drop(draft)
        return False
    for node in list(draft.nodes):
        if isinstance(node.op, ops.Quantize):
            node.op = ops.Scale()
            if held[node.inputs[0]] == held[node.name]:
                draft.bypass(node)
        elif isinstance(kernel := node.weights.get("kernel"), np.ndarray):
            node.weights["kernel"] = _rounded(kernel, draft.shapes[node.name][2])
    draft.quantization = held
    return True


def drop(draft: Draft) -> None:
    """Make it a float network."""
    for node in list(draft.nodes):
        node.weights = {part: real(weight) for part, weight in node.weights.items()}
        if isinstance(node.op, ops.Quantize):
            _leave_clamp(draft, node, node.op.to)


def _rounded(kernel: np.ndarray, channels: int) -> Quantized:
    """A layer that the converter left in float, between two roundings."""
    steps = np.abs(kernel.reshape(-1, channels)).max(0).clip(1e-20) / 127
    scale = compact(np.resize(steps, kernel.shape))
    return Quantized(np.round(kernel / scale).astype(np.int8), scale)


def _leave_clamp(draft: Draft, node: DraftNode, to: Quantization) -> None:
    """Converters leave a ReLU or a clip to the saturation of the rounding after it."""
    low, high = to.span
    before = draft.producer(node.inputs[0])
    while before and before.op.MOVES:
        before = draft.producer(before.inputs[0])
    if not (before and isinstance(before.op, ops.Activated | ops.Scale)):
        draft.bypass(node)
    elif low == 0:
        node.op = ops.Activate(activation="relu6" if abs(high - 6) < to.scale / 2 else "relu")
    elif all(abs(end - round(end)) < to.scale * 0.51 for end in to.span) and high - low < 13:
        node.op = ops.Table(function="clip", alpha=low, beta=high)
    else:
        draft.bypass(node)


def _give(draft: Draft, name: str, to: Quantization, held: dict[str, Quantization]) -> None:
    """What only moved, joined or clamped the value has its scale too."""
    if name in held:
        return
    held[name], node = to, draft.producer(name)
    if node and (node.op.MOVES or isinstance(node.op, ops.Concat | ops.Activate | ops.Pad)):
        for source in node.inputs:
            _give(draft, source, to, held)
    elif node and isinstance(node.op, ops.Scale) and all(node.op.gain):
        ends = (np.reshape(to.span, (2, 1)) - node.op.offset) / node.op.gain
        _give(draft, node.inputs[0], _covering(ends), held)


def _reach(node: DraftNode, held: dict[str, Quantization]) -> Quantization | None:
    """For a function of rounded values that the file leaves in float: all that it can give."""
    if not held.keys() >= set(node.inputs):
        return None
    if node.op == ops.Softmax():
        return Quantization(1 / 256, -128)
    if not (node.op.ELEMENTWISE or isinstance(node.op, ops.Scale | ops.PRelu)):
        return None
    grids = np.meshgrid(*(held[name].real(np.arange(-128, 128)) for name in node.inputs))
    weights = {part: real(weight) for part, weight in node.weights.items()}
    return _covering(node.op.forward(weights, *(grid.reshape(-1, 1) for grid in grids)))


def _covering(values: np.ndarray) -> Quantization:
    values = values[np.isfinite(values)]
    return Quantization.covering(float(values.min(initial=0)), float(values.max(initial=0)))


def _rounded_alike(draft: Draft, name: str) -> bool:
    """Whether all that read a value first round it, and in the same way."""
    readers = {node.op for node in draft.nodes if name in node.inputs}
    return len(readers) == 1 and isinstance(readers.pop(), ops.Quantize)


def _keeps_scale(draft: Draft, node: DraftNode, held: dict[str, Quantization]) -> bool:
    """A move always does. Others take the scale that they are next rounded to, if there is one."""
    sources = {held.get(name) for name in node.inputs}
    if len(sources) != 1 or None in sources:
        return False
    able = node.op.KEEPS_SCALE or isinstance(node.op, ops.Concat)
    exact = node.op.MOVES or isinstance(node.op, ops.Pad | ops.MaxPool)
    return able and (exact or not _rounded_alike(draft, node.name))
