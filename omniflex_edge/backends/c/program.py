"""A model in integers: what the C library computes, and a NumPy reference that computes it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, ValidationError, model_validator

from omniflex_edge.backends.c.arithmetic import Integers, Numbers, batches, within
from omniflex_edge.backends.c.ops import AnyNode, IntegerOp
from omniflex_edge.graph import Floats, Quantization, Shape, Window
from omniflex_edge.graph.arrays import split
from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError

MAX_NODES = 4096
MAX_ROWS, MAX_COLUMNS, MAX_CHANNELS = 1024, 32000, 16384
MAX_WORK = 2**34
"""Of products and outputs in one inference: minutes on any Cortex-M."""

Samples = NDArray[np.uint8]
"""Along the first axis. A sample holds the bytes of all its inputs, end to end."""

InputType = Literal["uint8", "int8"]
OutputType = Literal["int8", "int16", "int32"]


class Interface(NamedTuple):
    """The types of a library's inputs and outputs."""

    input: InputType = "uint8"
    output: OutputType | None = "int32"
    """None for the one that suits the model."""


PICTURE_TO_SUMS = Interface()


class IntegerGraph(Record):
    """An instance is well formed, and within what the C library's tables can hold."""

    inputs: Annotated[dict[str, tuple[PositiveInt, PositiveInt, PositiveInt]], Field(min_length=1)]
    nodes: Annotated[
        tuple[Annotated[AnyNode, Field(discriminator="kind")], ...], Field(max_length=MAX_NODES)
    ]
    outputs: Annotated[tuple[str, ...], Field(min_length=1)]
    input_type: InputType = "uint8"
    """A uint8 is the int8 that is 128 lower."""
    output_type: OutputType = "int32"
    long_multipliers: bool = False
    """Whether multipliers take all 32 bits, as an imported int8 file's must."""

    @classmethod
    def create(cls, **fields: Any) -> "IntegerGraph":
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InputError(f"the model cannot be compiled to C: {describe(error)}") from None

    def with_nodes(self, nodes: Iterable[IntegerOp]) -> "IntegerGraph":
        fields = {name: getattr(self, name) for name in IntegerGraph.model_fields}
        return self.create(**fields | {"nodes": tuple(nodes)})

    @model_validator(mode="after")
    def _well_formed(self) -> "IntegerGraph":
        read = [name for node in self.nodes for name in node.sources]
        if sorted(self.shapes.keys() - {*read, *self.inputs}) != sorted(self.outputs):
            raise ValueError("its outputs are not the nodes that nothing reads")
        for node in self.nodes:
            try:
                node.check(self)
            except ValueError as error:
                raise _unsuited(node, error) from None
        if self.work > MAX_WORK:
            raise ValueError(
                f"it takes {self.work:,} operations, and the limit in C is {MAX_WORK:,}"
            )
        return self

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = dict(self.inputs)
        for node in self.nodes:
            try:
                known = shapes.keys() >= set(node.sources) and node.name not in shapes
                if not known or len(node.inputs) not in node.INPUTS:
                    raise ValueError
                shapes[node.name] = node.output_shape(shapes)
            except ValueError as error:
                raise _unsuited(node, error) from None
            window = getattr(node, "window", Window())
            maps = [shapes[name] for name in (node.name, *node.sources) if name not in self.outputs]
            rows, columns, channels = np.max(maps, axis=0)
            rows = max(rows, *window.span, *window.stride, *window.padding)
            if rows > MAX_ROWS or columns > MAX_COLUMNS or channels > MAX_CHANNELS:
                raise ValueError(
                    f"the layer {node.name} is too large for the C library, which takes maps of up "
                    f"to {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CHANNELS:,} channels, "
                    f"and windows of {MAX_ROWS:,}"
                )
        return shapes

    @cached_property
    def by_name(self) -> dict[str, IntegerOp]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def has_dilation(self) -> bool:
        return any(getattr(node, "window", Window()).dilated for node in self.nodes)

    @property
    def work(self) -> int:
        return sum(math.prod(self.shapes[node.name]) * node.depth(self) for node in self.nodes)

    @property
    def input_bytes(self) -> int:
        return sum(map(math.prod, self.inputs.values()))

    @property
    def output_bytes(self) -> int:
        return sum(self.output_sizes) * np.dtype(self.output_type).itemsize

    @property
    def output_sizes(self) -> list[int]:
        return [math.prod(self.shapes[name]) for name in self.outputs]

    def input_of(self, node: IntegerOp) -> Shape:
        return self.shapes[node.inputs[0]]

    def positions(self, node: IntegerOp) -> int:
        """Of the map that a node reads."""
        return math.prod(self.input_of(node)[:2])

    def largest_feature(self, name: str) -> int:
        """0 for a map."""
        return self.by_name[name].largest_feature(self) if name in self.by_name else 0

    def check_sums_output(self, node: IntegerOp) -> None:
        if node.name in self.outputs and (
            self.output_type != "int32" or node.channels > MAX_CHANNELS
        ):
            raise ValueError


@dataclass(frozen=True)
class Program:
    """No instance can overflow on any input: construction checks it, whatever the source."""

    graph: IntegerGraph
    numbers: Mapping[str, Numbers]
    """Each node's arrays, by its name."""
    inputs: tuple[Quantization, ...]
    outputs: tuple[Quantization, ...]

    def __post_init__(self) -> None:
        graph, shared = self.graph, dict[type, object]()
        if (len(self.inputs), len(self.outputs)) != (len(graph.inputs), len(graph.outputs)):
            raise InputError("it lacks the scale of an input or an output")
        within("the scales of its ends", [e.scale for e in self.inputs + self.outputs], 1e-36, 1e36)
        for node in graph.nodes:
            numbers, expected = self.numbers[node.name], node.array_types(graph)
            found = {part: (array.dtype.name, array.shape) for part, array in numbers.items()}
            for part in sorted(found.keys() | expected.keys()):
                if found.get(part) != expected.get(part):
                    raise InputError(
                        f"array {node.name}/{part} is {found.get(part)}, not {expected.get(part)}"
                    )
            node.check_bounds(graph, numbers)
            if shared.setdefault(type(node), own := node.shared_numbers(numbers)) != own:
                raise InputError(f"its {node.kind} layers need different kernels")

    def encode(self, real: Floats) -> Samples:
        parts = zip(self.inputs, split(real, self.graph.inputs.values()), strict=True)
        rows = np.hstack([held.round(part).reshape(len(part), -1) for held, part in parts])
        return rows.view(np.uint8).reshape(real.shape) ^ self._offset

    def decode(self, outputs: Integers) -> Floats:
        """The real values of what `run` gives."""
        parts = split(outputs, [(size,) for size in self.graph.output_sizes])
        return np.hstack([held.real(x) for held, x in zip(self.outputs, parts, strict=True)])

    def check_samples(self, samples: Samples) -> None:
        size = self.graph.input_bytes
        if samples.dtype != np.uint8 or math.prod(samples.shape[1:]) != size:
            raise InputError(
                f"the model takes {size:,} bytes, not {samples.dtype} of shape {samples.shape[1:]}"
            )

    @property
    def _offset(self) -> np.uint8:
        return np.uint8(128 * (self.graph.input_type == "uint8"))

    def trace(self, samples: Samples) -> dict[str, Integers]:
        """Every node's value."""
        self.check_samples(samples)
        graph, rows = self.graph, (samples ^ self._offset).view(np.int8)
        values = dict(zip(graph.inputs, split(rows, graph.inputs.values()), strict=True))
        for node in graph.nodes:
            value = node.compute(graph, self.numbers[node.name], values)
            values[node.name] = np.broadcast_to(value, (len(rows), *value.shape[1:]))
        return values

    def run(self, samples: Samples) -> Integers:
        """A row for each sample, with its outputs end to end."""
        graph, rows = self.graph, []
        for batch in batches(len(samples), max(map(math.prod, graph.shapes.values()))):
            values = self.trace(samples[batch])
            rows.append(np.hstack([values[x].reshape(len(values[x]), -1) for x in graph.outputs]))
        return np.concatenate(rows).astype(graph.output_type)

    def stored(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {
            "graph": np.frombuffer(self.graph.model_dump_json().encode(), np.uint8),
            "inputs": np.array([(each.scale, each.zero_point) for each in self.inputs]),
            "outputs": np.array([(each.scale, each.zero_point) for each in self.outputs]),
        }
        for name, numbers in self.numbers.items():
            arrays |= {f"{name}/{part}": numbers[part].copy(order="C") for part in sorted(numbers)}
        return arrays

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> "Program":
        graph = IntegerGraph.model_validate_json(arrays["graph"].tobytes())
        numbers: dict[str, Numbers] = {node.name: {} for node in graph.nodes}
        for name, _, part in (key.rpartition("/") for key in arrays if "/" in key):
            numbers[name][part] = arrays[f"{name}/{part}"]
        inputs, outputs = (
            tuple(Quantization(float(scale), int(zero), bits) for scale, zero in arrays[ends])
            for ends, bits in (("inputs", 8), ("outputs", np.iinfo(graph.output_type).bits))
        )
        return cls(graph, numbers, inputs, outputs)


def _unsuited(node: IntegerOp, error: ValueError) -> ValueError:
    return ValueError(
        f"the node {node.name} does not suit its inputs" + f": {error}" * bool(error.args)
    )
