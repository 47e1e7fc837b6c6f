"""Maps written to one of the model's outputs, at its one scale.

The transposes and concatenations that end a model cost nothing more: each map's elements go
straight to their places.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int32,
    magnitude,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    Fields,
    IntegerOp,
    Step,
    Values,
)
from omniflex_edge.backends.c.ops.gather import Lines, is_separable, lines_of, places
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Quantization, Shape, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


_SHIFT = 14


@dataclass(frozen=True, eq=False)
class StoreStep(Step):
    KERNEL, STAGE, CALL = "store", "move", "stage_move_output(work, index, at->y++, OUTPUT)"

    number: int = 0

    @property
    def extent(self) -> Shape:
        return self.layout.graph.shapes[self.inputs[0]]

    def task(self) -> Task:
        return replace(super().task(), position_bytes=0)

    def arrays(self, numbers: Numbers) -> Arrays:
        down, along, across = (np.array(line) for line in self.node.lines[self.number])
        channels = np.vstack([across - down[0], numbers[f"scales{self.number}"]]).T.ravel()
        return {"scales": int32(np.concatenate([down, along - down[0], channels]))}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        end = self.layout.graph.outputs.index(self.node.name)
        return {"input": self.layout.map_of(self.inputs[0]), "channels": self.extent[2], "end": end}


class Store(IntegerOp):
    INPUTS, STEPS, FILES = range(1, 1025), (StoreStep,), ("store",)

    kind: Literal["store"] = "store"
    lines: tuple[Lines, ...]
    """Where each input's elements go."""

    @classmethod
    def of(cls, value: str, name: str, to: "Lowering") -> str:
        shape = to.shape(value)
        parts = _parts(value, np.arange(math.prod(shape)).reshape(shape), to)
        inputs, lines = [to.map(x) for x, _ in parts], [lines_of(index) for _, index in parts]
        return to.append(cls(name=name, inputs=inputs, channels=math.prod(shape), lines=lines))

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        return {"STORE_SHIFT": _SHIFT}

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        if [shapes[x] for x in self.inputs] != [tuple(map(len, each)) for each in self.lines]:
            raise ValueError
        written = np.sort(np.concatenate([places(each).ravel() for each in self.lines]))
        if len(written) != self.channels or (written != np.arange(len(written))).any():
            raise ValueError
        return 1, 1, self.channels

    def check(self, graph: "IntegerGraph") -> None:
        is_narrow = self.name in graph.outputs and graph.output_type != "int32"
        if not is_narrow or any(map(graph.largest_feature, self.inputs)):
            raise ValueError

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {f"scales{n}": ("int32", (2, len(each[2]))) for n, each in enumerate(self.lines)}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        for scales in numbers.values():
            self.require("outputs", np.array([128, 1]) @ magnitude(scales))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        limits = np.iinfo(graph.output_type)
        output = np.empty((len(values[self.inputs[0]]), 1, 1, self.channels), limits.dtype)
        for number, (name, lines) in enumerate(zip(self.inputs, self.lines, strict=True)):
            multiplier, bias = numbers[f"scales{number}"]
            scaled = values[name] * multiplier + bias >> _SHIFT
            output[:, 0, 0, places(lines)] = scaled.clip(limits.min, limits.max)
        return output

    def quantize(self, q: "Quantizer") -> None:
        value, given = self.name.partition("/")[0], [q.scales[name] for name in self.inputs]
        if q.calibration:
            ends = np.hstack([(np.array([[-128], [127]]) - zero) * scale for scale, zero in given])
            held = Quantization.covering(ends.min(), ends.max(), np.iinfo(q.graph.output_type).bits)
        else:
            held = q.network.quantization[value]
        numbers, ones = Numbers(), np.ones(self.channels)
        for number, (scale, zero) in enumerate(given):
            multiplier = np.round(scale / held.scale * 2**_SHIFT)
            bias = (held.zero_point + 0.5) * 2**_SHIFT - zero * multiplier
            numbers[f"scales{number}"] = int32([multiplier, bias])
        q.add(self, numbers, (ones * held.scale, ones * held.zero_point))

    def steps(self, layout: "Layout") -> Iterable[Step]:
        for number, name in enumerate(self.inputs):
            yield StoreStep(layout, self, (name,), f"{self.name}/{number}", number)


def _parts(name: str, index: np.ndarray, to: "Lowering") -> list[tuple[str, np.ndarray]]:
    """The earliest values that are only moved and joined into this one, and their places."""
    node = next((each for each in to.folded.nodes if each.name == name), None)
    op, found = node and node.op, []
    if node and isinstance(op, ops.Concat):
        ends = np.cumsum([to.shape(x)[op.axis] for x in node.inputs[:-1]])
        found = list(zip(node.inputs, np.split(index, ends, op.axis), strict=True))
    elif node and isinstance(op, ops.Move):
        sources = op.sources(shape := to.shape(node.inputs[0])).ravel()
        if np.array_equal(np.sort(sources), np.arange(math.prod(shape))):
            found = [(node.inputs[0], index.ravel()[sources.argsort()].reshape(shape))]
    if found and all(is_separable(part) for _, part in found):
        return [each for x, part in found for each in _parts(x, part, to)]
    return [(name, index)]
