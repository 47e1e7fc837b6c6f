"""From a folded graph to integer nodes. Only shapes decide them, so they need no weights."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from omniflex_edge.ccode.integer import IntegerGraph, IntegerNode, Kind, Part, pooling_shift
from omniflex_edge.graph import IMAGE, Graph, Node, Shape, ops
from omniflex_edge.support.documents import describe
from omniflex_edge.support.errors import InputError

_FEW_CHANNELS = 4  # up to here, a plain convolution with zeros in it beats a depthwise one
_MAX_HEAD_WEIGHTS = 2**16  # a larger classifier takes int8 weights, for half the flash


class Lowering:
    """`graph`, with the float nodes that each of its nodes stands for.

    A node that holds a float node's value has its name. Others have a slash in theirs. In an
    `imported` int8 graph, every value is rounded to int8, as the file's own runtime rounds it.
    """

    def __init__(self, folded: Graph, imported: bool = False) -> None:
        self._folded, self._imported = folded, imported
        self._nodes: dict[str, IntegerNode] = {}
        self.features: dict[str, tuple[Part, ...]] = {}
        """Where the float values lie that are pooled features."""
        self.origins: dict[str, tuple[Node, ...]] = {}
        """By name. There are two where a convolution takes on its position bias."""
        for node in folded.nodes:
            self._lower(node)
        last = self._nodes.get(folded.output)
        if not (last and last.kind in ("dense", "head") and self._gives_logits(folded.nodes[-1])):
            self._rescale(f"{folded.output}/logits", self._parts(folded.output))
        self.graph = integer_graph(folded.input_shape, self._nodes.values(), imported)

    def _lower(self, node: Node) -> None:
        op, source = node.op, node.inputs[0]
        shape = self._folded.shapes[source]
        match op:
            case ops.Conv() | ops.DepthwiseConv() | ops.Dense():
                self._product(node, shape)
            case ops.PositionBias() if node.name not in self._nodes:
                self._add(node, "add", self._map(source), position=True)
            case ops.Add():
                self._add(node, "add", *map(self._map, node.inputs))
            case ops.MaxPool():
                self._add(node, "max_pool", self._map(source), window=op.window)
            case ops.AveragePool() if not _covers(op.window, shape):
                self._add(node, "average_pool", self._map(source), window=op.window)
            case ops.Mean() | ops.AveragePool():
                self._pooled(node, self._parts(source))
            case ops.Concat():
                self._pooled(node, [part for name in node.inputs for part in self._parts(name)])
            case ops.Contrast() if not self._pools_contrast(node):
                x, peak, window = self._map(source), f"{node.name}/peak", op.pool(shape).window
                self._new(peak, "max_pool", shape[2], inputs=(x,), window=window)
                self._add(node, "add", peak, x)
            case ops.Contrast():
                self.features[node.name] = (Part(self._sums(source), shape[2], shape[2]),)
            case ops.Attention():
                pooled, maps = self._only_averaged(node), map(self._map, node.inputs)
                self._add(node, "attention", *maps, heads=op.heads, gives_map=not pooled)
                if pooled:
                    self.features[node.name] = (Part(node.name, 0, shape[2]),)

    def _product(self, node: Node, shape: Shape) -> None:
        op, source, channels = node.op, node.inputs[0], self._folded.shapes[node.name][2]
        window = op.window if isinstance(op, ops.Convolution) else None
        readers = self._folded.readers[node.name]
        if isinstance(op, ops.DepthwiseConv) and shape[2] > _FEW_CHANNELS:
            x = self._map(source)
            if op.multiplier > 1:
                x = self._new(f"{node.name}/repeated", "select", channels, inputs=(x,))
            self._add(node, "depthwise", x, window=window)
        elif window is None or _covers(window, shape):
            small = shape[2] * channels <= _MAX_HEAD_WEIGHTS
            if source in self.features and small and self._gives_logits(node):
                self._add(node, "head", parts=self.features[source])
            else:
                self._add(node, "dense", self._map(source))
        elif len(readers) == 1 and isinstance(readers[0].op, ops.PositionBias) and _linear(node):
            self._add(readers[0], "conv", self._map(source), window=window, position=True)
            self.origins[readers[0].name] = (node, readers[0])
        else:
            self._add(node, "conv", self._map(source), window=window)

    def _pooled(self, node: Node, parts: Iterable[Part]) -> None:
        joined: list[Part] = []
        for part in parts:
            last = joined[-1] if joined else None
            if last and (last.name, last.start + last.size) == (part.name, part.start):
                joined[-1] = last._replace(size=last.size + part.size)
            else:
                joined.append(part)
        if self._imported:
            self.origins[self._rescale(node.name, tuple(joined))] = (node,)
        else:
            self.features[node.name] = tuple(joined)

    def _parts(self, name: str) -> tuple[Part, ...]:
        """The features that hold a value's mean over its positions."""
        return self.features.get(name) or (Part(self._sums(name), 0, self._folded.shapes[name][2]),)

    def _sums(self, name: str) -> str:
        rows, columns, channels = self._folded.shapes[name]
        contrast = any(map(self._pools_contrast, self._folded.readers[name]))
        return self._new(
            f"{name}/sums",
            "contrast" if contrast else "sum",
            channels * (1 + contrast),
            inputs=(self._map(name),),
            shift=0 if self._imported else pooling_shift(rows * columns),
        )

    def _map(self, name: str) -> str:
        """The node that holds a value as int8."""
        if name != IMAGE and name not in self._nodes:
            self._rescale(name, self.features[name])
        return name

    def _rescale(self, name: str, parts: tuple[Part, ...]) -> str:
        return self._new(name, "rescale", sum(part.size for part in parts), parts=parts)

    def _add(self, node: Node, kind: Kind, *inputs: str, **settings: Any) -> None:
        self._new(node.name, kind, self._folded.shapes[node.name][2], inputs=inputs, **settings)
        self.origins[node.name] = (node,)

    def _new(self, name: str, kind: Kind, channels: int, **settings: Any) -> str:
        self._nodes[name] = IntegerNode(name=name, kind=kind, channels=channels, **settings)
        return name

    def _gives_logits(self, node: Node) -> bool:
        return node.name == self._folded.output and _linear(node) and not self._imported

    def _only_averaged(self, node: Node) -> bool:
        return all(isinstance(each.op, ops.Mean) for each in self._folded.readers[node.name])

    def _pools_contrast(self, node: Node) -> bool:
        return node.op == ops.Contrast(size=3) and self._only_averaged(node)


def integer_graph(shape: Shape, nodes: Iterable[IntegerNode], long: bool = False) -> IntegerGraph:
    try:
        return IntegerGraph(input_shape=shape, nodes=tuple(nodes), long_multipliers=long)
    except ValidationError as error:
        raise InputError(f"the model cannot be compiled to C: {describe(error)}") from None


def _linear(node: Node) -> bool:
    return getattr(node.op, "activation", "linear") == "linear"


def _covers(window: ops.Window, shape: Shape) -> bool:
    return window.size == shape[:2] and not any(window.padding)
