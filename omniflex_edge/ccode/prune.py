"""Dropping the channels that are constant or that nothing reads. No logit changes."""

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.arithmetic import Integers, Numbers, int32, largest_sums
from omniflex_edge.ccode.integer import PRODUCTS, IntegerGraph, IntegerNode
from omniflex_edge.ccode.lower import integer_graph
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.graph import IMAGE

Mask = NDArray[np.bool_]

_CHANNELWISE = ("depthwise", "add", "max_pool", "average_pool")
_VARIES = 1000  # in place of a channel's constant value


def prune(model: QuantizedModel) -> QuantizedModel:
    graph, numbers = model.graph, _fold_constants(model)
    kept = _read_channels(graph, numbers)
    nodes = [n.model_copy(update={"channels": int(kept[n.name].sum())}) for n in graph.nodes]
    numbers = {node.name: _cut(node, numbers[node.name], kept) for node in graph.nodes}
    pruned = integer_graph(graph.input_shape, nodes, graph.long_multipliers)
    return QuantizedModel(model.spec, pruned, numbers, model.logit_scale)


def _fold_constants(model: QuantizedModel) -> dict[str, Numbers]:
    """Move each constant input into the bias of the products that read it."""
    graph, folded = model.graph, dict(model.numbers)
    constants = {name: np.full(shape[2], _VARIES) for name, shape in graph.shapes.items()}
    for node in graph.nodes:
        numbers, last = folded[node.name], node is graph.nodes[-1]
        if node.kind in ("max_pool", "average_pool"):
            constants[node.name] = constants[node.inputs[0]]
        if node.kind not in PRODUCTS:
            continue
        known = constants[node.inputs[0]]
        known = np.where(known == numbers.get("fill", known), known, _VARIES)
        weights = numbers["weights"]
        if node.kind != "depthwise":
            known = np.resize(known, len(weights))[:, None]
        sums = (weights * np.where(known == _VARIES, 0, known).astype(np.int32)).sum(0)
        factor = 1 if graph.long_multipliers and not last else numbers["multiplier"]
        weights = np.where(known == _VARIES, weights, np.int8(0))
        numbers = numbers | {"weights": weights, "bias": int32(numbers["bias"] + sums * factor)}
        folded[node.name] = numbers
        if not (last or node.position):
            extremes = np.stack([-largest_sums(weights), largest_sums(weights)])
            low, high = reference.requantize(node, numbers, extremes, graph.long_multipliers)
            constants[node.name] = np.where(low == high, low.astype(int), _VARIES)
    return folded


def _read_channels(graph: IntegerGraph, numbers: dict[str, Numbers]) -> dict[str, Mask]:
    """Which channels of each value reach the logits. A channelwise node shares its inputs' mask."""
    read = {name: np.zeros(shape[2], bool) for name, shape in graph.shapes.items()}
    for name, mask in read.items():
        kind = graph.by_name[name].kind if name != IMAGE else None
        mask[:] = kind not in ("conv", "dense", "select", *_CHANNELWISE)
    read[graph.nodes[-1].name][:] = True
    count = -1
    while count != (count := sum(int(mask.sum()) for mask in read.values())):
        for node in reversed(graph.nodes):
            own = read[node.name]
            own[0] |= not own.any()  # a value keeps at least one channel
            for name in node.inputs:
                if node.kind in _CHANNELWISE:
                    read[name][:] = own[:] = read[name] | own
                elif node.kind == "select":
                    read[name][numbers[node.name]["index"][own]] = True
                elif node.kind in PRODUCTS:
                    rows = numbers[node.name]["weights"][:, own].any(1)
                    read[name] |= rows.reshape(-1, len(read[name])).any(0)
                else:
                    read[name][:] = True
    return read


def _cut(node: IntegerNode, numbers: Numbers, kept: dict[str, Mask]) -> Numbers:
    if node.kind not in (*PRODUCTS, "add", "select"):
        return numbers
    inputs, outputs = kept[node.inputs[0]], kept[node.name]
    cut: dict[str, Integers] = {
        part: array[..., inputs if part == "fill" else outputs] for part, array in numbers.items()
    }
    if node.kind in ("conv", "dense"):
        cut["weights"] = cut["weights"][np.resize(inputs, len(cut["weights"]))]
    if node.kind == "select":
        cut["index"] = int32((np.cumsum(inputs) - 1)[cut["index"]])
    return cut
