"""From a folded graph to integer nodes. Only shapes decide them, so they need no weights."""

from typing import Any

from omniflex_edge.backends.c.ops import KINDS, IntegerOp, Rescale, Sum
from omniflex_edge.backends.c.ops.base import Part
from omniflex_edge.backends.c.program import IntegerGraph
from omniflex_edge.graph import Graph, Node, Shape, ops
from omniflex_edge.support.errors import InputError


class Lowering:
    """`graph`, with the float nodes that each of its nodes stands for.

    A node that holds a float node's value has its name. Others have a slash in theirs. In a
    `quantized` graph, every value is rounded to int8, as its file's own runtime rounds it.
    """

    def __init__(self, folded: Graph, quantized: bool = False) -> None:
        self.folded, self.quantized = folded, quantized
        self._nodes: dict[str, IntegerOp] = {}
        self.features: dict[str, tuple[Part, ...]] = {}
        """Where the float values lie that are pooled features."""
        self.origins: dict[str, tuple[Node, ...]] = {}
        self.outputs: dict[str, str] = {}
        """The node that writes each of the float graph's outputs."""
        for node in folded.nodes:
            kinds = (kind for kind in KINDS if isinstance(node.op, kind.LOWERS))
            if node.name not in self._nodes and not any(kind.lower(node, self) for kind in kinds):
                raise InputError(
                    f"C has no kernel for this {node.op.kind} ({node.label or node.name})"
                )
        outputs = [self.outputs.get(name) or self._sums_output(name) for name in folded.outputs]
        self.graph = IntegerGraph.create(
            inputs=folded.inputs,
            nodes=self._nodes.values(),
            outputs=outputs,
            long_multipliers=quantized,
        )

    def shape(self, name: str) -> Shape:
        return self.folded.shapes[name]

    def append(self, node: IntegerOp) -> str:
        self._nodes[node.name] = node
        return node.name

    def add(self, kind: type[IntegerOp], *origins: Node, **settings: Any) -> str:
        """A node for these float ones, which reads the first's inputs unless it is given others."""
        name = origins[-1].name
        if "inputs" not in settings:
            settings["inputs"] = [self.map(each) for each in origins[0].inputs]
        self.origins[name] = origins
        return self.append(kind(name=name, channels=self.shape(name)[2], **settings))

    def map(self, name: str) -> str:
        """The node that holds a value as int8."""
        if name in self.features and name not in self._nodes:
            self._rescale(name, self.features[name])
        return name

    def parts(self, name: str) -> tuple[Part, ...]:
        """The features that hold a value's mean over its positions."""
        if name in self.features:
            return self.features[name]
        sums = Sum.of(name, self)
        self._nodes.setdefault(sums.name, sums)
        return (Part(sums.name, 0, sums.channels),)

    def keep_features(self, node: Node, parts: tuple[Part, ...]) -> None:
        if self.quantized:
            self.origins[self._rescale(node.name, parts)] = (node,)
        else:
            self.features[node.name] = parts

    def sole_reader(self, node: Node) -> Node | None:
        readers = self.folded.readers[node.name]
        return readers[0] if len(readers) == 1 and node.name not in self.folded.outputs else None

    def only_averaged(self, node: Node) -> bool:
        averaged = all(isinstance(each.op, ops.Mean) for each in self.folded.readers[node.name])
        return averaged and node.name not in self.folded.outputs

    def gives_sums(self, node: Node) -> bool:
        """Whether a product is an output and nothing else, and so need not be rounded to int8."""
        is_last = self.folded.outputs.count(node.name) == 1 and not self.folded.readers[node.name]
        return is_last and getattr(node.op, "activation", None) == "linear" and not self.quantized

    def _sums_output(self, name: str) -> str:
        if self.shape(name)[:2] != (1, 1):
            raise InputError(f"C cannot give a map as an output, and {name} is one")
        return self._rescale(f"{name}/output", self.parts(name))

    def _rescale(self, name: str, parts: tuple[Part, ...]) -> str:
        return self.append(Rescale(name=name, channels=sum(p.size for p in parts), parts=parts))
