"""Putting a graph together, node by node."""

from collections.abc import Iterable

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.graph import IMAGE, Graph, Node, output_shape


class Builder:
    """Each method that adds a node raises `ValueError` if its inputs do not suit it."""

    def __init__(self, input_shape: Shape, nodes: Iterable[Node] = ()) -> None:
        self.nodes: list[Node] = []
        self.shapes = {IMAGE: input_shape}
        for node in nodes:
            self.append(node)

    @property
    def last(self) -> str:
        return self.nodes[-1].name if self.nodes else IMAGE

    @property
    def shape(self) -> Shape:
        return self.shapes[self.last]

    def add(self, name: str, op: ops.AnyOp, *inputs: str) -> str:
        """Without `inputs`, the node reads the one before it. Returns its name."""
        return self.append(Node(name=name, op=op, inputs=inputs or (self.last,)))

    def append(self, node: Node) -> str:
        self.shapes[node.name] = output_shape(node, self.shapes)
        self.nodes.append(node)
        return node.name

    def take_activation(self) -> ops.Activation:
        """Make the last node linear, so that another can come before its activation."""
        node = self.nodes[-1]
        if not isinstance(node.op, ops.Activated):
            return "linear"
        linear = node.op.model_copy(update={"activation": "linear"})
        self.nodes[-1] = node.model_copy(update={"op": linear})
        return node.op.activation

    def graph(self) -> Graph:
        return Graph.chain(self.shapes[IMAGE], self.nodes)
