"""The structure of a model, without its weights."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import Field, PositiveInt, WithJsonSchema, model_validator

from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.ops import AnyOp
from omniflex_edge.graph.ops.base import WeightShapes
from omniflex_edge.support.documents import Record

IMAGE = "image"
"""The name of a graph's input, where it has only one."""

MAX_NODES = 8192
MAX_WEIGHTS = 150_000_000
MAX_MAP_ELEMENTS = 2**26

_T = TypeVar("_T")
# Names reach C, Keras and file archives, so they hold nothing that those would interpret.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")]


class Node(Record):
    """An operator applied to named values. Its result takes the node's name."""

    name: Name
    op: Annotated[AnyOp, Field(discriminator="kind"), WithJsonSchema({"type": "object"})]
    inputs: tuple[str, ...]
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{0,100}$")] | None = None
    """What begins its weights' names, if not its own name and an underscore."""
    label: str | None = Field(None, exclude_if=lambda label: label is None)
    """The layer of an imported file that it stands for."""

    def key(self, part: str) -> str:
        """The name of one of its weights, such as `kernel`, among the whole graph's."""
        return (f"{self.name}_" if self.prefix is None else self.prefix) + part


class Graph(Record):
    """Nodes in an order in which they can run. An instance is known to be well formed."""

    inputs: Annotated[dict[Name, tuple[PositiveInt, ...]], Field(min_length=1)]
    nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=MAX_NODES)]
    outputs: Annotated[tuple[str, ...], Field(min_length=1)]

    @classmethod
    def chain(cls, input_shape: Shape, nodes: Iterable[Node]) -> "Graph":
        """With one input, and the last node as its output."""
        nodes = tuple(nodes)
        return cls(inputs={IMAGE: input_shape}, nodes=nodes, outputs=[n.name for n in nodes[-1:]])

    def __hash__(self) -> int:
        return hash((self.nodes, self.outputs))

    @model_validator(mode="after")
    def _well_formed(self) -> "Graph":
        if unknown := set(self.outputs) - self.shapes.keys():
            raise ValueError(f"nothing gives its output {unknown.pop()}")
        for node in self.nodes:
            if not self.readers[node.name] and node.name not in self.outputs:
                raise ValueError(f"nothing reads the layer {node.name}")
        if len(self.weight_shapes) != sum(len(self.parts(node)) for node in self.nodes):
            raise ValueError("two layers have weights of the same name")
        if (count := sum(map(math.prod, self.weight_shapes.values()))) > MAX_WEIGHTS:
            raise ValueError(f"the model has {count:,} weights, and the limit is {MAX_WEIGHTS:,}")
        return self

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the inputs and of every node's result."""
        shapes = dict(self.inputs)
        for node in self.nodes:
            if node.name in shapes:
                raise ValueError(f"two layers are named {node.name}")
            shapes[node.name] = output_shape(node, shapes)
        return shapes

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """The nodes that read each value, once for each time that they read it."""
        readers: dict[str, list[Node]] = {name: [] for name in self.shapes}
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    @cached_property
    def weight_shapes(self) -> WeightShapes:
        return {n.key(part): shape for n in self.nodes for part, shape in self.parts(n).items()}

    @cached_property
    def statistics(self) -> frozenset[str]:
        """The weights that training measures rather than learns."""
        return frozenset(node.key(part) for node in self.nodes for part in node.op.STATISTICS)

    @property
    def input_shape(self) -> Shape:
        """Of the first input."""
        return next(iter(self.inputs.values()))

    @property
    def output(self) -> str:
        """The first output."""
        return self.outputs[0]

    @property
    def parameters(self) -> int:
        """The number of learned weights."""
        shapes = self.weight_shapes
        return sum(math.prod(shapes[name]) for name in shapes.keys() - self.statistics)

    @property
    def macs(self) -> dict[str, int]:
        """Of each node, for one sample."""
        return {node.name: node.op.macs(*self.input_shapes(node)) for node in self.nodes}

    def input_shapes(self, node: Node) -> list[Shape]:
        return [self.shapes[name] for name in node.inputs]

    def parts(self, node: Node) -> WeightShapes:
        return node.op.weight_shapes(*self.input_shapes(node))

    def weights_of(self, node: Node, arrays: Mapping[str, _T]) -> dict[str, _T]:
        """A node's share of `arrays`, under its operator's names for them."""
        return {part: arrays[node.key(part)] for part in self.parts(node)}


def output_shape(node: Node, shapes: Mapping[str, Shape]) -> Shape:
    """Raises a `ValueError` that names the node, if it cannot follow values of these shapes."""
    try:
        if unknown := [name for name in node.inputs if name not in shapes]:
            raise ValueError(f"it reads {unknown[0]!r}, which comes nowhere before it")
        if node.op.NEEDS_MAPS and any(len(shapes[name]) != 3 for name in node.inputs):
            raise ValueError("it reads a value that is not a map")
        if len(node.inputs) not in node.op.INPUTS:
            raise ValueError(f"it has {len(node.inputs)} inputs")
        shape = node.op.output_shape(*(shapes[name] for name in node.inputs))
        if not 0 < math.prod(shape) <= MAX_MAP_ELEMENTS:
            raise ValueError(
                f"it gives a value of {shape}, and not 1 to {MAX_MAP_ELEMENTS:,} elements"
            )
    except ValueError as error:
        raise ValueError(f"the layer {node.name} cannot be built: {error}") from None
    return shape
