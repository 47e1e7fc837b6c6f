"""The integer graph: what the C library computes, without the numbers.

A node gives an int8 map, or "features": a vector of pooled values of up to 15 bits. The last
node gives int32 logits. `reference.py` states what each kind computes.
"""

import math
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, model_validator

from omniflex_edge.graph import IMAGE, Shape
from omniflex_edge.graph.ops import Window
from omniflex_edge.models.spec import MAX_ATTENTION_TOKENS, MAX_HEADS, MAX_WIDTH
from omniflex_edge.support.documents import Record

Kind = Literal[
    "conv",
    "depthwise",
    "dense",
    "add",
    "max_pool",
    "average_pool",
    "select",
    "sum",
    "contrast",
    "attention",
    "rescale",
    "head",
]
PRODUCTS: tuple[Kind, ...] = ("conv", "depthwise", "dense")
READ_FEATURES: tuple[Kind, ...] = ("rescale", "head")
WINDOWED: tuple[Kind, ...] = ("conv", "depthwise", "max_pool", "average_pool")

MAX_NODES = 4096
MAX_SIDE = 1024
MAX_CHANNELS = 16384
MAX_WORK = 2**34
"""Of products and outputs in one inference: minutes on any Cortex-M."""

ArrayTypes = dict[str, tuple[str, tuple[int, ...]]]


class Part(NamedTuple):
    """A stretch of a node's features."""

    name: str
    start: int
    size: int


class IntegerNode(Record):
    name: str
    kind: Kind
    inputs: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    """What `rescale` and `head` read, end to end, in place of inputs."""
    channels: Annotated[int, Field(ge=1)]
    window: Window = Window()
    position: bool = False
    """Whether a `conv` has a bias for each position, or an `add` has one as its second input."""
    shift: Annotated[int, Field(ge=0, le=30)] = 0
    """Bits by which an `add` or a pooled sum goes down, or a sum goes up to a long multiplier."""
    zero_point: Annotated[int, Field(ge=-128, le=127)] = 0
    """Added after a long multiplier. A short one's bias holds it."""
    heads: Annotated[int, Field(ge=1, le=MAX_HEADS)] = 1
    wide_queries: bool = False
    """Whether attention's queries have 12 bits, and not 8."""
    gives_map: bool = False
    """Whether attention gives every token, and not their sum."""

    @property
    def gives_features(self) -> bool:
        return self.kind in ("sum", "contrast", "attention") and not self.gives_map

    @property
    def gated(self) -> bool:
        """Whether attention has a second input, with a bias for each key and head."""
        return self.kind == "attention" and len(self.inputs) == 2

    @property
    def sources(self) -> tuple[str, ...]:
        return self.inputs + tuple(part.name for part in self.parts)


class IntegerGraph(Record):
    """An instance is well formed, and within what the C library's tables can hold."""

    input_shape: Shape
    nodes: Annotated[tuple[IntegerNode, ...], Field(min_length=1, max_length=MAX_NODES)]
    long_multipliers: bool = False
    """Whether multipliers take all 32 bits, as an imported int8 file's must."""

    @model_validator(mode="after")
    def _well_formed(self) -> "IntegerGraph":
        if self.shapes and self.nodes[-1].kind not in ("dense", *READ_FEATURES):
            raise ValueError("its last node cannot give logits")
        read = {name for node in self.nodes for name in node.sources}
        if any(node.name not in read or node.kind == "head" for node in self.nodes[:-1]):
            raise ValueError("it has more than one output")
        kinds = {(self.positions(n), n.channels, n.heads, n.wide_queries) for n in self.attention}
        if len(kinds) > 1:
            raise ValueError("its attention layers differ in their tokens, width or heads")
        work = sum(math.prod(self.shapes[node.name]) * self.depth(node) for node in self.nodes)
        if work > MAX_WORK:
            raise ValueError(f"it takes {work:,} operations, and the limit in C is {MAX_WORK:,}")
        return self

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {IMAGE: self.input_shape}
        features: set[str] = set()
        for node in self.nodes:
            if not _follows(node, shapes, features) or (self.long_multipliers and _short(node)):
                raise ValueError(f"the node {node.name} does not suit its inputs")
            shape = shapes[node.name] = _output_shape(node, shapes)
            sides = *shape[:2], *node.window.size, *node.window.stride, *node.window.padding
            if max(sides) > MAX_SIDE or node.channels > MAX_CHANNELS:
                raise ValueError(
                    f"the layer {node.name} is too large for the C library, which takes maps and "
                    f"windows of up to {MAX_SIDE:,} a side, and {MAX_CHANNELS:,} channels"
                )
            features.update([node.name] * node.gives_features)
        return shapes

    @cached_property
    def by_name(self) -> dict[str, IntegerNode]:
        return {node.name: node for node in self.nodes}

    @property
    def attention(self) -> list[IntegerNode]:
        return [node for node in self.nodes if node.kind == "attention"]

    def input_of(self, node: IntegerNode) -> Shape:
        return self.shapes[node.inputs[0]]

    def positions(self, node: IntegerNode) -> int:
        """Of the map that a node reads."""
        return math.prod(self.input_of(node)[:2])

    def depth(self, node: IntegerNode) -> int:
        """How many inputs go to one output."""
        if node.kind == "head":
            return sum(part.size for part in node.parts)
        if node.kind == "dense":
            return math.prod(self.input_of(node))
        return node.window.taps * (self.input_of(node)[2] if node.kind == "conv" else 1)

    def array_types(self, node: IntegerNode) -> ArrayTypes:
        """The name, type and shape of each of a node's arrays."""
        c, types = node.channels, ArrayTypes()
        if node.kind in PRODUCTS:
            types = _affine_types("", self.depth(node), c)
            if any(node.window.padding):
                types["fill"] = ("int8", self.input_of(node)[2:])
        elif node.kind == "add":
            types = {"multiplier": ("int32", (2, c)), "bias": ("int32", (c,))}
        elif node.kind == "select":
            types = {"index": ("int32", (c,)), "low": ("int8", (c,)), "high": ("int8", (c,))}
        elif node.kind == "rescale":
            types = dict.fromkeys(("multiplier", "bias"), ("int32", (c,)))
        elif node.kind == "head":
            types = {"weights": ("int16", (self.depth(node), c)), "bias": ("int32", (c,))}
        elif node.kind == "attention":
            wide = node.heads * c
            types = _affine_types("query_", c, wide) | _affine_types("output_", wide, c)
            types |= {"sharpness": ("int32", (node.heads,)), "skip": ("int32", (c,))}
            types |= dict.fromkeys(("score_shift", "output_shift", "epsilon"), ("int32", ()))
            if node.gated:
                types["gate_multiplier"] = ("int32", (node.heads,))
            if node.gives_map:
                types |= dict.fromkeys(("map_multiplier", "map_bias"), ("int32", (c,)))
        if node.position:
            types["position"] = ("int8" if node.kind == "add" else "int16", self.shapes[node.name])
        return types


def pooling_shift(positions: int) -> int:
    """Brings a sum of 8-bit values over a map into 15 bits."""
    return max((positions - 1).bit_length() - 7, 0)


def _affine_types(prefix: str, depth: int, outputs: int) -> ArrayTypes:
    scales = dict.fromkeys((f"{prefix}multiplier", f"{prefix}bias"), ("int32", (outputs,)))
    return {f"{prefix}weights": ("int8", (depth, outputs)), **scales}


def _output_shape(node: IntegerNode, shapes: dict[str, Shape]) -> Shape:
    if node.kind in (*WINDOWED, "add", "select") or node.gives_map:
        return node.window.output_shape(shapes[node.inputs[0]], node.channels)
    return 1, 1, node.channels


def _short(node: IntegerNode) -> bool:
    """Whether a node exists only with short multipliers."""
    return node.kind == "attention" or (node.kind == "conv" and node.position)


def _follows(node: IntegerNode, shapes: dict[str, Shape], features: set[str]) -> bool:
    """Whether a node can read what it names. A data file may come from anyone."""
    if node.name in shapes or (node.position and node.kind not in ("conv", "add")):
        return False
    if node.kind not in WINDOWED and node.window != Window():
        return False
    if node.gives_map and node.kind != "attention":
        return False
    if node.kind in READ_FEATURES:
        within = all(
            name in features and 0 <= start < start + size <= shapes[name][2]
            for name, start, size in node.parts
        )
        whole = node.kind == "head" or sum(part.size for part in node.parts) == node.channels
        return bool(node.parts) and within and whole and not node.inputs
    count = 1 + (node.kind == "add" and not node.position) + node.gated
    if node.parts or len(node.inputs) != count:
        return False
    if any(name not in shapes or name in features for name in node.inputs):
        return False
    shape = rows, columns, channels = shapes[node.inputs[0]]
    if node.kind in ("conv", "dense", "select"):
        return True
    if node.kind in ("max_pool", "average_pool") and not node.window.padding_name(shape):
        return False
    if node.kind == "attention":
        gate_suits = all(shapes[name] == (rows, columns, node.heads) for name in node.inputs[1:])
        small = rows * columns <= MAX_ATTENTION_TOKENS and channels <= MAX_WIDTH
        return gate_suits and small and node.channels == channels
    alike = all(shapes[name] == shape for name in node.inputs)
    return alike and node.channels == channels * (1 + (node.kind == "contrast"))
