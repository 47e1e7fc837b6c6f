"""The structure of a model, without its weights."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import Field, PositiveInt, model_validator

from omniflex_edge.graph.ops import AnyOp
from omniflex_edge.graph.ops.base import Shape, WeightShapes
from omniflex_edge.support.documents import Record

IMAGE = "image"
"""The name of every graph's input: NHWC pixels in [0, 1]."""

MAX_NODES = 1024
MAX_WEIGHTS = 150_000_000
MAX_MAP_ELEMENTS = 2**26

_T = TypeVar("_T")


class Node(Record):
    """An operator applied to named values. Its result takes the node's name."""

    # Names reach C, Keras and file archives, so they hold nothing that those would interpret.
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")]
    op: Annotated[AnyOp, Field(discriminator="kind")]
    inputs: tuple[str, ...]
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{0,100}$")] | None = None
    """What begins its weights' names, if not its own name and an underscore."""

    def key(self, part: str) -> str:
        """The name of one of its weights, such as `kernel`, among the whole graph's."""
        return (f"{self.name}_" if self.prefix is None else self.prefix) + part


class Graph(Record):
    """Nodes in an order in which they can run. An instance is known to be well formed."""

    input_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=MAX_NODES)]

    @model_validator(mode="after")
    def _well_formed(self) -> "Graph":
        for node in self.nodes[:-1]:
            if not self.readers[node.name]:
                raise ValueError(f"nothing reads the layer {node.name}")
        if len(self.weight_shapes) != sum(len(self.parts(node)) for node in self.nodes):
            raise ValueError("two layers have weights of the same name")
        if (count := sum(map(math.prod, self.weight_shapes.values()))) > MAX_WEIGHTS:
            raise ValueError(f"the model has {count:,} weights, and the limit is {MAX_WEIGHTS:,}")
        return self

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the image and of every node's result."""
        shapes = {IMAGE: self.input_shape}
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
    def output(self) -> str:
        """The last value. In a whole model, it holds the logits."""
        return self.nodes[-1].name

    @property
    def parameters(self) -> int:
        """The number of learned weights."""
        shapes = self.weight_shapes
        return sum(math.prod(shapes[name]) for name in shapes.keys() - self.statistics)

    @property
    def macs(self) -> dict[str, int]:
        """Of each node, for one image."""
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
        if len(node.inputs) not in node.op.INPUTS:
            raise ValueError(f"it has {len(node.inputs)} inputs")
        shape = node.op.output_shape(*(shapes[name] for name in node.inputs))
        if math.prod(shape) > MAX_MAP_ELEMENTS:
            raise ValueError(f"it gives a map of {shape}, past {MAX_MAP_ELEMENTS:,} elements")
    except ValueError as error:
        raise ValueError(f"the layer {node.name} cannot be built: {error}") from None
    return shape
