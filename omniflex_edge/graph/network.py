"""A graph with its weights, and the plain forward pass that every back end is tested against."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omniflex_edge.graph.graph import IMAGE, Graph, Node
from omniflex_edge.graph.ops.attention import softmax
from omniflex_edge.graph.ops.base import Floats
from omniflex_edge.graph.quantization import Quantization
from omniflex_edge.support.errors import InputError

_ELEMENTS_AT_ONCE = 2**20  # of all values together: few enough to stay in the processor's cache


@dataclass(frozen=True)
class Network:
    graph: Graph
    arrays: dict[str, Floats]
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        expected = self.graph.weight_shapes
        for name in sorted(expected.keys() | self.arrays.keys()):
            found = self.arrays[name].shape if name in self.arrays else None
            if found != expected.get(name):
                raise InputError(f"weight {name} has shape {found}, not {expected.get(name)}")
            if not np.isfinite(self.arrays[name]).all():
                raise InputError(f"weight {name} holds NaN or infinity")

    @classmethod
    def random(cls, graph: Graph, seed: int = 0) -> "Network":
        """Untrained weights with no zeros among them, for costing a shape and for tests."""
        rng = np.random.default_rng(seed)
        arrays: dict[str, Floats] = {}
        for node in graph.nodes:
            channels = graph.shapes[node.name][2]
            for part, shape in graph.parts(node).items():
                fan_in = math.prod(shape) / channels if part == "kernel" else channels
                spread = math.sqrt(2 / fan_in) if part.endswith("kernel") else 0.1
                centre = part.endswith(("gamma", "variance"))
                arrays[node.key(part)] = rng.normal(centre, spread, shape).astype(np.float32)
        return cls(graph, arrays)

    def weights_of(self, node: Node) -> dict[str, Floats]:
        return self.graph.weights_of(node, self.arrays)

    def trace(self, images: Floats) -> dict[str, Floats]:
        """Every value, as NHWC, for images in [0, 1]. Float64 images give float64 values."""
        values = {IMAGE: images}
        for node in self.graph.nodes:
            inputs = (values[name] for name in node.inputs)
            values[node.name] = node.op.forward(self.weights_of(node), *inputs)
        return values

    def batches(self, images: Floats) -> Iterator[Floats]:
        """A few images at a time, so that tracing any number takes little memory."""
        step = max(_ELEMENTS_AT_ONCE // sum(map(math.prod, self.graph.shapes.values())), 1)
        return (images[start : start + step] for start in range(0, len(images), step))

    def traces(self, images: Floats) -> Iterator[dict[str, Floats]]:
        return map(self.trace, self.batches(images))

    def logits(self, images: Floats) -> Floats:
        found = np.concatenate([values[self.graph.output] for values in self.traces(images)])
        return found.reshape(len(images), -1)

    def probabilities(self, images: Floats) -> Floats:
        return softmax(self.logits(images))
