"""A network in a form that importers can build and passes can edit."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.graph import Graph, Node, output_shape
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.quantization import Quantization, Quantized


@dataclass(eq=False)
class DraftNode:
    """A node with its own weights. Real ones are float64."""

    name: str
    op: ops.AnyOp
    inputs: list[str]
    weights: dict[str, Any] = field(default_factory=dict)
    prefix: str | None = None
    label: str | None = None

    @property
    def activation(self) -> ops.Activation:
        return self.op.activation if isinstance(self.op, ops.Activated) else "linear"

    def change(self, **settings: object) -> None:
        self.op = self.op.model_copy(update=settings)

    def frozen(self) -> Node:
        fields = {name: getattr(self, name) for name in Node.model_fields}
        return Node(**fields)


Pass = Callable[["Draft", DraftNode], None]


class Draft:
    def __init__(self, inputs: Mapping[str, Shape]) -> None:
        self.inputs, self.shapes = dict(inputs), dict(inputs)
        self.nodes: list[DraftNode] = []
        self.outputs: list[str] = []
        self.quantization: dict[str, Quantization] = {}

    @classmethod
    def of(cls, network: Network) -> "Draft":
        graph, draft = network.graph, cls(network.graph.inputs)
        draft.shapes, draft.outputs = dict(graph.shapes), list(graph.outputs)
        draft.quantization = dict(network.quantization)
        for node in graph.nodes:
            weights = _widened(graph.weights_of(node, network.arrays))
            own = DraftNode(node.name, node.op, list(node.inputs), weights, node.prefix, node.label)
            draft.nodes.append(own)
        return draft

    def add(
        self,
        op: ops.AnyOp,
        inputs: list[str],
        weights: Mapping[str, Any] | None = None,
        label: str | None = None,
        before: DraftNode | None = None,
        name: str | None = None,
    ) -> DraftNode:
        """A new node, last unless `before` another. `ValueError` says if it cannot be built."""
        name = self.new_name(name or f"{op.kind}{len(self.nodes)}")
        node = DraftNode(name, op, inputs, _widened(weights or {}), label=label)
        self.shapes[name] = output_shape(node.frozen(), self.shapes)
        needed = op.weight_shapes(*(self.shapes[each] for each in inputs))
        if needed != {part: weight.shape for part, weight in node.weights.items()}:
            raise ValueError("weights that do not suit their layer's shape")
        self.nodes.insert(self.nodes.index(before) if before else len(self.nodes), node)
        return node

    def apply(self, *passes: Pass) -> None:
        """Show each pass every node that is still there, in order."""
        for rewrite in passes:
            for node in list(self.nodes):
                if node in self.nodes:
                    rewrite(self, node)
            self.prune()

    def prune(self) -> None:
        """Drop the nodes that lead to no output."""
        wanted = set(self.outputs)
        for node in reversed(self.nodes):
            wanted.update(node.inputs if node.name in wanted else ())
        self.nodes = [node for node in self.nodes if node.name in wanted]

    def producer(self, name: str) -> DraftNode | None:
        return next((node for node in self.nodes if node.name == name), None)

    def sole_producer(self, name: str) -> DraftNode | None:
        """The node that gives a value, if the value is read just once and so may change."""
        uses = self.outputs.count(name) + sum(node.inputs.count(name) for node in self.nodes)
        return self.producer(name) if uses == 1 else None

    def feeder(self, node: DraftNode) -> DraftNode | None:
        return self.sole_producer(node.inputs[0]) if node.inputs else None

    def bypass(self, node: DraftNode) -> None:
        """Remove a node, and hand its input to its readers."""
        self.nodes.remove(node)
        self.redirect(node.name, node.inputs[0])

    def append_to(self, node: DraftNode, label: str, op: ops.AnyOp, weights: dict) -> DraftNode:
        """Put an operator that keeps the shape between a node and its readers."""
        added = DraftNode(self.new_name(f"{node.name}_{label}"), op, [node.name], weights)
        self.shapes[added.name] = self.shapes[node.name]
        self.redirect(node.name, added.name)
        self.nodes.insert(self.nodes.index(node) + 1, added)
        return added

    def redirect(self, old: str, new: str) -> None:
        for names in (self.outputs, *(node.inputs for node in self.nodes)):
            names[:] = [new if name == old else name for name in names]

    def new_name(self, wish: str) -> str:
        names = itertools.chain([wish[:90]], (f"{wish[:90]}_{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in self.shapes)

    def graph(self) -> Graph:
        self.prune()
        if not self.nodes:
            raise ValueError("it has no layer that computes anything")
        nodes = [node.frozen() for node in self.nodes]
        return Graph(inputs=self.inputs, nodes=nodes, outputs=self.outputs)

    def network(self) -> Network:
        graph = self.graph()
        arrays = {
            frozen.key(part): w if isinstance(w, Quantized) else w.astype(np.float32)
            for frozen, node in zip(graph.nodes, self.nodes, strict=True)
            for part, w in node.weights.items()
        }
        held = {name: each for name, each in self.quantization.items() if name in graph.shapes}
        return Network(graph, arrays, held)


def _widened(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {
        part: w if isinstance(w, Quantized) else np.asarray(w, np.float64)
        for part, w in weights.items()
    }
