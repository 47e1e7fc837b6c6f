"""A network in a form that passes can edit."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.graph import IMAGE, Graph, Node
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.ops.base import Floats


@dataclass(eq=False)
class DraftNode:
    """A node with its own weights, in float64."""

    name: str
    op: ops.AnyOp
    inputs: list[str]
    weights: dict[str, Floats]
    prefix: str | None = None

    @property
    def activation(self) -> ops.Activation:
        return self.op.activation if isinstance(self.op, ops.Activated) else "linear"

    def change(self, **settings: object) -> None:
        self.op = self.op.model_copy(update=settings)


class Draft:
    def __init__(self, network: Network) -> None:
        self.shapes = dict(network.graph.shapes)
        self.steps = []
        for node in network.graph.nodes:
            weights: dict[str, Floats] = {
                part: a.astype(np.float64) for part, a in network.weights_of(node).items()
            }
            self.steps.append(
                DraftNode(node.name, node.op, list(node.inputs), weights, node.prefix)
            )

    def apply(self, rewrite: Callable[["Draft", DraftNode], None]) -> None:
        for step in list(self.steps):
            rewrite(self, step)

    def sole_producer(self, name: str) -> DraftNode | None:
        """The step that gives a value, if the value is read just once and so may change."""
        if name == IMAGE or sum(step.inputs.count(name) for step in self.steps) != 1:
            return None
        return next(step for step in self.steps if step.name == name)

    def feeder(self, step: DraftNode) -> DraftNode | None:
        return self.sole_producer(step.inputs[0])

    def bypass(self, step: DraftNode) -> None:
        """Remove a step, and hand its input to its readers."""
        self.steps.remove(step)
        self._redirect(step.name, step.inputs[0])

    def append_to(
        self, step: DraftNode, label: str, op: ops.AnyOp, weights: dict[str, Floats]
    ) -> None:
        """Put an operator that keeps the shape between a step and its readers."""
        added = DraftNode(self.new_name(f"{step.name}_{label}"), op, [step.name], weights)
        self.shapes[added.name] = self.shapes[step.name]
        self._redirect(step.name, added.name)
        self.steps.insert(self.steps.index(step) + 1, added)

    def prepend_to(self, step: DraftNode, place: int, label: str, op: ops.AnyOp) -> DraftNode:
        """Put an operator without weights between a step and one of its inputs."""
        source = step.inputs[place]
        added = DraftNode(self.new_name(f"{source}_{label}"), op, [source], {})
        self.shapes[added.name] = op.output_shape(self.shapes[source])
        step.inputs[place] = added.name
        self.steps.insert(self.steps.index(step), added)
        return added

    def new_name(self, wish: str) -> str:
        names = itertools.chain([wish[:90]], (f"{wish[:90]}{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in self.shapes)

    def graph(self) -> Graph:
        nodes = [Node(name=s.name, op=s.op, inputs=s.inputs, prefix=s.prefix) for s in self.steps]
        return Graph(input_shape=self.shapes[IMAGE], nodes=nodes)

    def network(self) -> Network:
        graph = self.graph()
        arrays = {
            node.key(part): array.astype(np.float32)
            for node, step in zip(graph.nodes, self.steps, strict=True)
            for part, array in step.weights.items()
        }
        return Network(graph, arrays)

    def _redirect(self, old: str, new: str) -> None:
        for step in self.steps:
            step.inputs = [new if name == old else name for name in step.inputs]
