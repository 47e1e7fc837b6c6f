"""From a folded graph to integer nodes. Only shapes decide them, so they need no weights."""

from typing import Any

from omniflex_edge.backends.c.ops import KINDS, Add, IntegerOp, Rescale, Store, Sum
from omniflex_edge.backends.c.ops.base import Part
from omniflex_edge.backends.c.program import PICTURE_TO_SUMS, IntegerGraph, Interface, OutputType
from omniflex_edge.graph import Graph, Node, Shape, ops
from omniflex_edge.support.errors import InputError


class Lowering:
    """`graph`, with the float nodes that each of its nodes stands for.

    A node that holds a float node's value has its name. Others have a slash in theirs. In a
    `quantized` graph, every value is rounded to int8, as its file's own runtime rounds it.
    """

    def __init__(
        self, folded: Graph, quantized: bool = False, interface: Interface = PICTURE_TO_SUMS
    ) -> None:
        self.folded, self.quantized = folded, quantized
        self._nodes: dict[str, IntegerOp] = {}
        self.features: dict[str, tuple[Part, ...]] = {}
        """Where the float values lie that are pooled features."""
        self.origins: dict[str, tuple[Node, ...]] = {}
        self.outputs: dict[str, str] = {}
        """The node that writes each of the float graph's outputs."""
        self.output_type = interface.output or self._suiting_type()
        for node in folded.nodes:
            kinds = (kind for kind in KINDS if isinstance(node.op, kind.LOWERS))
            if node.name not in self._nodes and not any(kind.lower(node, self) for kind in kinds):
                raise InputError(
                    f"C has no kernel for this {node.op.kind} ({node.label or node.name})"
                )
        outputs = [self._output(number, name) for number, name in enumerate(folded.outputs)]
        wanted = set(outputs)
        for each in reversed(self._nodes.values()):
            wanted.update(each.sources if each.name in wanted else ())
        self.graph = IntegerGraph.create(
            inputs=folded.inputs,
            nodes=[each for name, each in self._nodes.items() if name in wanted],
            outputs=outputs,
            input_type=interface.input,
            output_type=self.output_type,
            long_multipliers=quantized,
        )

    def shape(self, name: str) -> Shape:
        return self.folded.shapes[name]

    def has(self, name: str) -> bool:
        return name in self._nodes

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

    def rescaled(self, source: str, name: str) -> str:
        """A value at the scales that `q.ranges[name]` will ask for. It often comes to nothing."""
        return self.append(
            Add(name=name, inputs=(self.map(source),) * 2, channels=self.shape(source)[2])
        )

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
        return self._ends_in_sums(node) and self.output_type == "int32"

    def _ends_in_sums(self, node: Node) -> bool:
        is_last = self.folded.outputs.count(node.name) == 1 and not self.folded.readers[node.name]
        return is_last and getattr(node.op, "activation", None) == "linear" and not self.quantized

    def _suiting_type(self) -> OutputType:
        """Dense layers can give their sums. A map has 8 bits, at a scale for each channel."""
        dense = {
            n.name
            for n in self.folded.nodes
            if isinstance(n.op, ops.Dense) and self._ends_in_sums(n)
        }
        return (
            "int8" if self.quantized else "int32" if dense >= set(self.folded.outputs) else "int16"
        )

    def _output(self, number: int, name: str) -> str:
        if self.output_type != "int32":
            return Store.of(name, f"{name}/output{number}", self)
        if self.shape(name)[:2] != (1, 1):
            raise InputError(f"C cannot give a map in 32 bits, and {name} is one")
        return self.outputs.get(name) or self._rescale(f"{name}/output", self.parts(name))

    def _rescale(self, name: str, parts: tuple[Part, ...]) -> str:
        return self.append(Rescale(name=name, channels=sum(p.size for p in parts), parts=parts))
