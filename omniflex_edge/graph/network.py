"""A graph with its weights, and the plain forward pass that every back end is tested against."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from omniflex_edge.graph.arrays import Floats, split
from omniflex_edge.graph.graph import Graph, Node
from omniflex_edge.graph.quantization import Quantization, Quantized, Weight, real
from omniflex_edge.support.errors import InputError

_ELEMENTS_AT_ONCE = 2**20  # of all values together: few enough to stay in the processor's cache


@dataclass(frozen=True)
class Network:
    graph: Graph
    arrays: Mapping[str, Weight]
    quantization: Mapping[str, Quantization] = field(default_factory=dict)
    """Of every value, if the network comes from an int8 file."""

    def __post_init__(self) -> None:
        expected = self.graph.weight_shapes
        for name in sorted(expected.keys() | self.arrays.keys()):
            found = self.arrays[name].shape if name in self.arrays else None
            if found != expected.get(name):
                raise InputError(f"weight {name} has shape {found}, not {expected.get(name)}")
            if not np.isfinite(real(self.arrays[name])).all():
                raise InputError(f"weight {name} holds NaN or infinity")
        if self.quantization and self.quantization.keys() != self.graph.shapes.keys():
            raise InputError("only some of its values have a scale")

    @classmethod
    def random(cls, graph: Graph, seed: int = 0) -> "Network":
        """Untrained weights with no zeros among them, for costing a shape and for tests."""
        rng = np.random.default_rng(seed)
        arrays: dict[str, Floats] = {}
        for node in graph.nodes:
            channels = graph.shapes[node.name][-1]
            for part, shape in graph.parts(node).items():
                fan_in = math.prod(shape) / channels if part == "kernel" else channels
                spread = math.sqrt(2 / fan_in) if part.endswith("kernel") else 0.1
                centre = part.endswith(("gamma", "variance"))
                arrays[node.key(part)] = rng.normal(centre, spread, shape).astype(np.float32)
        return cls(graph, arrays)

    def weights_of(self, node: Node) -> dict[str, Floats]:
        return {part: real(w) for part, w in self.graph.weights_of(node, self.arrays).items()}

    def trace(self, *inputs: Floats) -> dict[str, Floats]:
        """Every value for a batch. Float64 inputs give float64 values."""
        shaped = zip(self.graph.inputs.items(), inputs, strict=True)
        values = {name: self._held(name, x.reshape(-1, *shape)) for (name, shape), x in shaped}
        for node in self.graph.nodes:
            found = node.op.forward(self.weights_of(node), *(values[name] for name in node.inputs))
            values[node.name] = self._held(node.name, found)
        return values

    def batches(self, *inputs: Floats) -> Iterator[list[Floats]]:
        """A few samples at a time, so that tracing any number takes little memory."""
        step = max(_ELEMENTS_AT_ONCE // sum(map(math.prod, self.graph.shapes.values())), 1)
        return ([x[at : at + step] for x in inputs] for at in range(0, len(inputs[0]), step))

    def run(self, *inputs: Floats) -> list[Floats]:
        """Each output, with a row for each sample."""
        traces = (self.trace(*batch) for batch in self.batches(*inputs))
        found = [[values[name] for name in self.graph.outputs] for values in traces]
        return [np.concatenate(x).reshape(len(inputs[0]), -1) for x in zip(*found, strict=True)]

    def predict(self, samples: Floats) -> Floats:
        """The same with each sample's inputs end to end, and its outputs too."""
        return np.hstack(self.run(*split(samples, self.graph.inputs.values())))

    def stored(self) -> dict[str, np.ndarray]:
        """The weights and scales as named arrays. No weight's name has a slash."""
        found = {
            f"value/{name}": np.array([each.scale, each.zero_point])
            for name, each in self.quantization.items()
        }
        for name, weight in self.arrays.items():
            if isinstance(weight, Quantized):
                found |= {name: weight.integers, f"scale/{name}": weight.scale}
            else:
                found[name] = weight
        return dict(sorted(found.items()))

    @classmethod
    def from_stored(cls, graph: Graph, stored: Mapping[str, np.ndarray]) -> "Network":
        arrays: dict[str, Weight] = {}
        quantization = {}
        for name, array in stored.items():
            if name.startswith("value/"):
                quantization[name[6:]] = Quantization(float(array[0]), int(array[1]))
            elif "/" not in name:
                scale = stored.get(f"scale/{name}")
                arrays[name] = array if scale is None else Quantized(array, scale)
        return cls(graph, arrays, quantization)

    def _held(self, name: str, value: Floats) -> Floats:
        held = self.quantization.get(name)
        return held.real(held.round(value)) if held else value
