"""Weights that a training starts from: a pretrained backbone's, or an earlier model's."""

from dataclasses import dataclass

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights

_CLASSIFIER = ("head_kernel", "head_bias")


@dataclass(frozen=True)
class Start:
    """The weights that `arrays` lacks are drawn at random."""

    arrays: dict[str, Floats]

    @classmethod
    def from_backbone(cls, spec: ModelSpec, arrays: dict[str, Floats]) -> "Start":
        """`arrays` may be those of a deeper cut.

        A classifier starts at zero, or its first gradients would scramble the backbone.
        """
        assert spec.backbone
        graph = spec.graph
        names = [node.key(part) for node in spec.backbone.nodes for part in graph.parts(node)]
        zeros = {name: np.zeros(graph.weight_shapes[name], np.float32) for name in _CLASSIFIER}
        return cls({name: arrays[name] for name in names} | ({} if spec.cells else zeros))

    @classmethod
    def from_model(cls, weights: Weights, classes: int) -> "Start":
        """Each class beyond the model's own starts as the mean of those."""
        arrays = dict(weights.arrays)
        for name in _CLASSIFIER:
            added = arrays[name].mean(-1, keepdims=True).repeat(classes - weights.spec.classes, -1)
            arrays[name] = np.concatenate([arrays[name], added], -1)
        return cls(arrays)


def frozen_nodes(spec: ModelSpec) -> int:
    """How many of a backbone's first nodes to leave as they are: those on its widest maps.

    They find edges and colours, which any pictures have, and take nearly half of a training's time.
    """
    nodes, graph = spec.backbone.nodes if spec.backbone else (), spec.graph
    count, unread = 0, set[str]()
    for index, node in enumerate(nodes[: len(nodes) // 2], 1):
        if graph.shapes[node.name][0] < spec.input_shape[0] // 4:
            break
        unread.discard(node.name)
        # The rest of the graph must read nothing earlier than this node.
        if not unread:
            count = index
        unread |= {reader.name for reader in graph.readers[node.name]}
    return count


def cooled(weights: Weights, temperature: float | None) -> Weights:
    """The model with its logits divided by `temperature`."""
    scaled = {name: weights.arrays[name] / np.float32(temperature or 1) for name in _CLASSIFIER}
    return Weights(weights.spec, weights.arrays | scaled)
