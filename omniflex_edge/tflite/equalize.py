"""Giving every channel of a map the whole int8 range, though TFLite has one scale for a tensor.

The layer that writes a quiet channel multiplies it, and those that read it divide again. Pretrained
MobileNets need this: some of their channels are a hundred times the size of others.
"""

import numpy as np

from omniflex_edge.graph import IMAGE, Floats, Graph, Network, ops

_HEADROOM = 1.25  # One channel's extremes are less well sampled than a whole tensor's.
_MAX_GAIN = 32
_KEEPS_CHANNELS = ops.Add | ops.MaxPool | ops.AveragePool


def equalize(network: Network, images: Floats) -> Network:
    """A network that gives the same logits on `images`, and whose maps keep their extremes.

    So a ReLU6 still holds: a channel that was multiplied saturates before it would reach 6.
    """
    graph = network.graph
    if not (groups := _groups(graph)):
        return network
    low = {name: np.zeros(graph.shapes[name][2]) for group in groups for name in group}
    high = dict(low)
    for values in network.traces(images):
        for name in low:
            low[name] = np.minimum(low[name], values[name].min((0, 1, 2)))
            high[name] = np.maximum(high[name], values[name].max((0, 1, 2)))
    gains: dict[str, Floats] = {}
    for group in groups:
        ends = [np.abs(end[name]) for name in group for end in (low, high)]
        used = np.max([end / max(end.max(), 1e-30) for end in ends], axis=0)
        gains |= dict.fromkeys(group, 1 / np.clip(_HEADROOM * used, 1 / _MAX_GAIN, 1))
    arrays = dict(network.arrays)
    for node in graph.nodes:
        if isinstance(node.op, ops.Convolution):
            w, after = network.weights_of(node), gains.get(node.name, np.ones(1))
            kernel = w["kernel"] / gains.get(node.inputs[0], np.ones(1))[:, None]
            scaled = kernel.reshape(-1, len(w["bias"])) * after
            arrays[node.key("kernel")] = scaled.reshape(kernel.shape).astype(np.float32)
            arrays[node.key("bias")] = (w["bias"] * after).astype(np.float32)
    return Network(graph, arrays)


def _groups(graph: Graph) -> list[set[str]]:
    """Values that must share their gains, where only convolutions write and read the group."""
    group_of = {name: {name} for name in graph.shapes}
    fixed = {IMAGE, graph.output}
    for node in graph.nodes:
        if isinstance(node.op, _KEEPS_CHANNELS):
            joined = {node.name}.union(*(group_of[name] for name in node.inputs))
            group_of |= dict.fromkeys(joined, joined)
        elif not isinstance(node.op, ops.Convolution):
            fixed |= {node.name, *node.inputs}
    return [group for name, group in group_of.items() if name == min(group) and not group & fixed]
