"""Giving every channel of a map the whole int8 range, though TFLite has one scale for a tensor.

The layer that writes a quiet channel multiplies it, and those that read it divide again. Pretrained
MobileNets need this: some of their channels are a hundred times the size of others.
"""

import numpy as np

from omniflex_edge.graph import Floats, Graph, ops
from omniflex_edge.quantize.calibration import Calibration

_MAX_GAIN = 32
_KEEPS_CHANNELS = ops.Add | ops.Pool


def channel_gains(calibration: Calibration) -> dict[str, Floats]:
    """By what each map's channels can be multiplied, and stay within the map's own extremes.

    So a ReLU6 still holds: a channel that was multiplied saturates before it would reach 6.
    """
    graph = calibration.network.graph
    gains: dict[str, Floats] = {name: np.ones(shape[2]) for name, shape in graph.shapes.items()}
    for group in _groups(graph):
        shares = []
        for name in group:
            (low, high), typical = calibration.range(name), calibration.typical[name]
            shares += [low / min(typical.low.min(), -1e-30), high / max(typical.high.max(), 1e-30)]
        gains |= dict.fromkeys(group, 1 / np.clip(np.max(shares, axis=0), 1 / _MAX_GAIN, 1))
    return gains


def _groups(graph: Graph) -> list[set[str]]:
    """Values that must share their gains, where only convolutions write and read the group."""
    group_of = {name: {name} for name in graph.shapes}
    fixed = {*graph.inputs, *graph.outputs}
    for node in graph.nodes:
        alike = all(graph.shapes[x][2] == graph.shapes[node.name][2] for x in node.inputs)
        if isinstance(node.op, _KEEPS_CHANNELS) and alike:
            joined = {node.name}.union(*(group_of[name] for name in node.inputs))
            group_of |= dict.fromkeys(joined, joined)
        elif not isinstance(node.op, ops.Convolution):
            fixed |= {node.name, *node.inputs}
    return [group for name, group in group_of.items() if name == min(group) and not group & fixed]
