"""Moving a quantized file's scales from its rounding steps onto the values themselves."""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.quantization import Quantization, Quantized, real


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
    """Whether the file computes wholly in int8. If it does not, its roundings are dropped."""
    held: dict[str, Quantization] = {}
    for node in list(draft.nodes):
        if isinstance(node.op, ops.Quantize):
            (source,) = node.inputs
            if source not in held and _rounded_alike(draft, source):
                name: str | None = source
                while name and name not in held:  # What only moved the value has its scale too.
                    held[name], before = node.op.to, draft.producer(name)
                    name = before.inputs[0] if before and before.op.MOVES else None
            if held.get(source) == node.op.to:
                draft.bypass(node)
            else:
                held[node.name] = node.op.to
        elif isinstance(node.op, ops.Constant):
            value = node.weights["value"]
            held[node.name] = Quantization.covering(float(value.min()), float(value.max()))
        elif _keeps_scale(draft, node, held):
            held[node.name] = held[node.inputs[0]]
    kernels = [node.weights["kernel"] for node in draft.nodes if "kernel" in node.weights]
    values = [*draft.inputs, *(node.name for node in draft.nodes)]
    whole = held.keys() >= set(values) and all(isinstance(k, Quantized) for k in kernels)
    for node in list(draft.nodes):
        if isinstance(node.op, ops.Quantize):
            node.op = ops.Scale()
            if not whole:
                draft.bypass(node)
        elif not whole:
            node.weights = {part: real(weight) for part, weight in node.weights.items()}
    draft.quantization = held if whole else {}
    return whole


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
