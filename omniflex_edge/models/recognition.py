"""Recognizing one of the paper's three models in an imported network, to give it its spec."""

import numpy as np

from omniflex_edge.graph import Floats, Network, Node, ops
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import StemLayer
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError


def recognize(network: Network, dropout: float, images: Floats) -> Weights | None:
    """The layers suggest a spec. Whether they are wired as it says, the `images` decide."""
    graph = network.graph

    def of_kind(kind: type[ops.Op]) -> list[Node]:
        return [node for node in graph.nodes if isinstance(node.op, kind)]

    convolutions, attention = of_kind(ops.Conv), of_kind(ops.SelfAttention)
    has_graph, position = bool(of_kind(ops.Contrast)), of_kind(ops.PositionBias)
    if not (has_graph or attention):
        return None
    stem, update = (convolutions[:-1], convolutions[-1:]) if has_graph else (convolutions, [])
    in_order = (*stem, *position, *update, *attention, *of_kind(ops.Dense))
    arrays = [array for node in in_order for array in network.weights_of(node).values()]
    try:
        spec = ModelSpec.create(
            model="hybrid" if attention and has_graph else "flexivit" if attention else "omnivig",
            input_shape=graph.input_shape,
            classes=graph.shapes[graph.output][2],
            stem=[_stem_layer(node.op) for node in stem if isinstance(node.op, ops.Conv)],
            heads=next((n.op.heads for n in attention if isinstance(n.op, ops.SelfAttention)), 4),
            position=bool(position),
            dropout=dropout,
            window=next((n.op.size for n in graph.nodes if isinstance(n.op, ops.Contrast)), 3),
        )
        if not len(arrays) == len(network.arrays) == len(spec.graph.weight_shapes):
            return None
        weights = Weights(spec, dict(zip(spec.graph.weight_shapes, arrays, strict=True)))
    except InputError:
        return None
    same = np.allclose(weights.network.predict(images), network.predict(images), 1e-4, 1e-5)
    return weights if same else None


def _stem_layer(op: ops.Conv) -> StemLayer:
    return StemLayer(channels=op.channels, kernel=op.window.size[0], stride=op.window.stride[0])
