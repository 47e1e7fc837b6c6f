"""Elements in other places: slices, shuffles, repeats, reshapes and transposes.

An output's place in the input is the sum of one offset for its row, one for its column and one for
its channel. The few moves that are not of that form go by way of a flat vector.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    Integers,
    Numbers,
    int32,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    Fields,
    IntegerOp,
    Step,
    Values,
)
from omniflex_edge.backends.c.paths import pad
from omniflex_edge.backends.c.schedule import Task, reading
from omniflex_edge.graph import Node, Shape, ops
from omniflex_edge.quantize.calibration import Range

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


Lines = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""Places in a flattened value: of the first column, the first row and the first position."""


class GatherStep(Step):
    KERNEL, STAGE, CALL = "gather", "move", "stage_move(work, index, at->y++)"

    @property
    def source(self) -> Shape:
        return self.layout.graph.input_of(self.node)

    @property
    def source_pitch(self) -> int:
        return self.layout.path.padded(self.source[2])

    def task(self) -> Task:
        down, along, across = (line[0] for line in self.node.coordinates(self.source))
        if along.any() or across.any():  # Its offsets span rows, which a ring would break.
            return replace(super().task(), reads=([range(self.source[0])] * len(down),))
        return replace(super().task(), reads=(reading(down, down + 1),))

    def arrays(self, numbers: Numbers) -> Arrays:
        down, along, across = self.node.coordinates(self.source)
        strides = np.array([self.source[1], 1, 0]) * self.source_pitch + [0, 0, 1]
        rows = np.stack([down[0], strides[1:] @ down[1:]], 1).ravel()
        return {
            "scales": int32(np.concatenate([rows, strides @ along, pad(strides @ across, 0, 4)]))
        }

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        across = self.node.coordinates(self.source)[2]
        is_run = not across[:2].any() and np.array_equal(across[2], range(self.node.channels))
        return super().fields(numbers, constants) | {"start": int(is_run)}


class Fetch(GatherStep):
    """It reads an input where it lies."""

    KERNEL, CALL = "fetch", "stage_move_input(INPUT, work, index, at->y++)"

    @property
    def source_pitch(self) -> int:
        return self.source[2]

    def task(self) -> Task:
        return Step.task(self)

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.layout.input_fields(self.node.inputs[0])


class Gather(IntegerOp):
    LOWERS, STEPS, FILES = (ops.Move,), (GatherStep, Fetch), ("copy", "gather")

    kind: Literal["gather"] = "gather"
    lines: Lines

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        assert isinstance(node.op, ops.Move)
        (source,), shape = node.inputs, to.shape(node.inputs[0])
        wanted, x = node.op.sources(shape), to.map(source)
        if (
            not to.quantized
            and source not in to.folded.inputs
            and np.ptp(wanted % shape[2], (0, 1)).any()
        ):
            x = to.rescaled(source, f"{node.name}/input")
        if not all(map(is_separable, np.unravel_index(wanted, shape))):
            flat = np.arange(math.prod(shape)).reshape(1, 1, -1)
            x = to.append(
                cls.of(
                    f"{node.name}/flat",
                    x,
                    flat if is_separable(wanted) else wanted.reshape(1, 1, -1),
                )
            )
            wanted = (
                wanted if is_separable(wanted) else np.arange(wanted.size).reshape(wanted.shape)
            )
        to.add(cls, node, inputs=(x,), lines=lines_of(wanted))
        return True

    @classmethod
    def of(cls, name: str, source: str, wanted: np.ndarray) -> "Gather":
        return cls(name=name, inputs=(source,), channels=wanted.shape[2], lines=lines_of(wanted))

    @classmethod
    def broadcast(cls, node: Node, to: "Lowering") -> list[str]:
        """The inputs of an elementwise node, each repeated to its shape."""
        found, shape = [to.map(name) for name in node.inputs], to.shape(node.name)
        for place, own in enumerate(map(to.shape, node.inputs)):
            if own != shape:
                wanted = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape)
                found[place] = to.append(
                    cls.of(f"{node.name}/repeated{place}", found[place], wanted)
                )
        return found

    def coordinates(self, source: Shape) -> list[Integers]:
        """As (row, column, channel): each row's start, and each column's and channel's step."""
        down, along, across = (np.array(np.unravel_index(line, source)) for line in self.lines)
        return [down, along - down[:, :1], across - down[:, :1]]

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        lines = self.coordinates(source := shapes[self.inputs[0]])
        least, most = sum(line.min(1) for line in lines), sum(line.max(1) for line in lines)
        if (
            len(self.lines[2]) != self.channels
            or np.min(least) < 0
            or np.any(np.greater_equal(most, source))
        ):
            raise ValueError
        return tuple(map(len, self.lines))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]]
        return x.reshape(len(x), -1)[:, places(self.lines)]

    def request(self, q: "Quantizer") -> None:
        """Channels that end up in one channel need one scale."""
        source = f"{self.name}/input"
        if source not in q.graph.shapes:
            return
        (origin,) = q.origins[self.name]
        low, high = (np.array(end) for end in q.range(origin.inputs[0]))
        assert isinstance(origin.op, ops.Move)
        wanted = origin.op.sources(q.graph.shapes[source]).reshape(-1, self.channels) % len(low)
        groups, size = np.unique(wanted, axis=0), -1.0
        while size != (size := (high - low).sum()):
            np.minimum.at(low, groups.ravel(), np.tile(low[groups].min(0), len(groups)))
            np.maximum.at(high, groups.ravel(), np.tile(high[groups].max(0), len(groups)))
        q.ranges[source] = Range(low, high)

    def quantize(self, q: "Quantizer") -> None:
        scale, zero = q.read(self)
        index = np.array(self.lines[2]) % len(scale)
        q.add(self, {}, (scale[index], zero[index]))

    def steps(self, layout: "Layout") -> Iterable[Step]:
        if self.inputs[0] in layout.graph.inputs:
            yield Fetch(layout, self, (), self.name)
        else:
            yield GatherStep(layout, self, self.inputs, self.name)


def lines_of(index: np.ndarray) -> Lines:
    return (
        tuple(index[:, 0, 0].tolist()),
        tuple(index[0, :, 0].tolist()),
        tuple(index[0, 0].tolist()),
    )


def places(lines: Lines) -> Integers:
    down, along, across = np.ix_(*lines)
    return down + along + across - 2 * lines[0][0]


def is_separable(index: np.ndarray) -> bool:
    return np.array_equal(places(lines_of(index)), index)
