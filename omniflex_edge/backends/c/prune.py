"""Dropping the channels that are constant or that nothing reads. No output changes."""

from dataclasses import replace

import numpy as np

from omniflex_edge.backends.c.ops.base import VARIES
from omniflex_edge.backends.c.program import Program


def prune(program: Program) -> Program:
    graph, numbers = program.graph, dict(program.numbers)
    known = {name: np.full(shape[2], VARIES) for name, shape in graph.shapes.items()}
    for node in graph.nodes:
        numbers[node.name], known[node.name][:] = node.fold_constants(
            graph, numbers[node.name], known
        )
    ends = {*graph.inputs, *graph.outputs}
    kept = {name: np.full(shape[2], name in ends) for name, shape in graph.shapes.items()}
    count = -1
    while count != (count := sum(int(mask.sum()) for mask in kept.values())):
        for node in reversed(graph.nodes):
            kept[node.name][0] |= not kept[node.name].any()  # a value keeps at least one channel
            node.mark_read(numbers[node.name], kept)
    nodes = (n.model_copy(update={"channels": int(kept[n.name].sum())}) for n in graph.nodes)
    cut = {node.name: node.cut(numbers[node.name], kept) for node in graph.nodes}
    return replace(program, graph=graph.with_nodes(nodes), numbers=cut)
