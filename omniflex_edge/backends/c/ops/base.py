"""What every operator of the C back end states, and every step that runs one.

A node gives an int8 map, or "features": a vector of pooled values of up to 15 bits. A node that is
one of the graph's outputs writes to the caller's memory instead.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from omniflex_edge.backends.c.arithmetic import SUM_LIMIT, Integers, Numbers, within
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Node, Shape, ops
from omniflex_edge.support.documents import Record

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

VARIES = 1000
"""In place of a channel's constant value."""

ArrayTypes = dict[str, tuple[str, tuple[int, ...]]]
Arrays = Mapping[str, Integers | None]
Fields = dict[str, int | str]
Masks = Mapping[str, NDArray[np.bool_]]
Values = Mapping[str, Integers]
Shift = Annotated[int, Field(ge=0, le=30)]


class Part(NamedTuple):
    """A stretch of a node's features."""

    name: str
    start: int
    size: int


class IntegerOp(Record):
    """A node of the integer graph. A data file may come from anyone, so it checks what it holds."""

    LOWERS: ClassVar[tuple[type[ops.Op], ...]] = ()
    STEPS: ClassVar[tuple[type["Step"], ...]]
    FILES: ClassVar[tuple[str, ...]]
    """In `kernels/`: any that it builds on, then its own."""
    INPUTS: ClassVar[range] = range(1, 2)
    CHANNELWISE: ClassVar[bool] = False
    """Whether each channel reads only the same channel of its inputs, and its arrays' last axis."""

    name: str
    inputs: tuple[str, ...] = ()
    channels: Annotated[int, Field(ge=1)]

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        """Add the integer nodes for one of `LOWERS`, or say that this is not the kind for it."""
        return False

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        """The macros that its kernels need, given all the nodes of this kind."""
        return {}

    @property
    def sources(self) -> tuple[str, ...]:
        return self.inputs

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        """Raises `ValueError` if it cannot read those."""
        if any(
            shapes[name] != (*shapes[self.inputs[0]][:2], self.channels) for name in self.inputs
        ):
            raise ValueError
        return shapes[self.inputs[0]]

    def check(self, graph: "IntegerGraph") -> None:
        """Raise `ValueError` if it does not suit the rest of the graph."""
        if self.name in graph.outputs or any(graph.largest_feature(x) for x in self.inputs):
            raise ValueError

    def largest_feature(self, graph: "IntegerGraph") -> int:
        """A bound on its features, or 0 if it gives a map."""
        return 0

    def depth(self, graph: "IntegerGraph") -> int:
        """How many inputs go to one output."""
        return 1

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {}

    def shared_numbers(self, numbers: Numbers) -> object:
        """What its kernel is compiled for, and so all the nodes of its kind must agree on."""
        return None

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        """Refuse numbers that some input could make overflow, or read outside a map."""

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        """The reference, which every kernel path equals bit for bit."""
        raise NotImplementedError

    def request(self, q: "Quantizer") -> None:
        """Put in `q.ranges` what it needs of its inputs' scales, before those are chosen."""

    def quantize(self, q: "Quantizer") -> None:
        """Choose its numbers and its output's scales, and give them to `q.add`."""
        q.add(self, {}, q.read(self))

    def changes_nothing(self, graph: "IntegerGraph", numbers: Numbers) -> bool:
        """Whether its integers are its input's, so that it can be left out."""
        return False

    def fold_constants(
        self, graph: "IntegerGraph", numbers: Numbers, known: Values
    ) -> tuple[Numbers, ArrayLike]:
        """Its numbers with constant inputs folded in, and each own channel's value or `VARIES`."""
        return numbers, VARIES

    def mark_read(self, numbers: Numbers, read: Masks) -> None:
        """Mark the channels that it needs: of its inputs, and of its own if it cannot drop them."""
        own = read[self.name]
        for name in self.sources:
            read[name][:] = read[name] | own if self.CHANNELWISE else True
            own[:] = read[name] if self.CHANNELWISE else True

    def cut(self, numbers: Numbers, kept: Masks) -> Numbers:
        """Its numbers without the channels that are dropped."""
        if not self.CHANNELWISE:
            return numbers
        return {part: array[..., kept[self.name]] for part, array in numbers.items()}

    def steps(self, layout: "Layout") -> Iterable["Step"]:
        yield self.STEPS[0](layout, self, self.inputs, self.name)

    def require(
        self, what: str, values: ArrayLike, low: float = 0, high: float = SUM_LIMIT
    ) -> None:
        within(f"the {what} of the layer {self.name}", values, low, high)


@dataclass(frozen=True, eq=False)
class Step:
    """A row of `steps` in C. At each of its turns, its stage computes one more row of a map."""

    KERNEL: ClassVar[str]
    STAGE: ClassVar[str]
    """Under which a profile counts it."""
    CALL: ClassVar[str]
    """In `forward.c`."""
    FILES: ClassVar[tuple[str, ...]] = ()
    """In `kernels/`, beside its node's."""
    WHOLE: ClassVar[bool] = False
    """Whether it reads all its inputs at once, in one turn."""

    layout: "Layout"
    node: Any
    inputs: tuple[str, ...]
    result: str

    @property
    def extent(self) -> Shape:
        """The map whose rows it works through."""
        return self.layout.graph.shapes[self.result]

    @property
    def pitch(self) -> int:
        return self.layout.path.padded(self.extent[2])

    @property
    def depth(self) -> int:
        """The terms of one output, padding included."""
        return self.node.depth(self.layout.graph)

    @property
    def sweeps(self) -> float:
        """How often a turn goes through all its constants. 0 if each turn has a share of them."""
        return 0

    def task(self) -> Task:
        rows, columns, _ = self.extent
        return Task(
            inputs=tuple(self.layout.makers[name] for name in self.inputs),
            rows=1 if self.WHOLE else rows,
            columns=columns,
            position_bytes=self.pitch * (self.result not in self.layout.graph.outputs),
            window=None if self.WHOLE else (1, 1, 0),
        )

    def arrays(self, numbers: Numbers) -> Arrays:
        """The constants that its fields of those names point to."""
        return {}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        """Of its `step_t`, beside its arrays and its scratch."""
        layout, outputs = self.layout, self.layout.graph.outputs
        fields: Fields = {"depth": self.depth, "channels": self.extent[2]}
        fields |= zip(("input", "other"), map(layout.map_of, self.inputs), strict=False)
        if self.result in outputs:
            return fields | {"end": outputs.index(self.result)}
        return fields | {"output": layout.map_of(self.result)}

    def loops(self, turns: int) -> dict[str, int]:
        """How often each of its loops turns, for the cost model."""
        return {"row_channels": turns * self.pitch, "outputs": turns * self.extent[1] * self.pitch}

    def traits(self) -> set[str]:
        """What makes the compiler keep more code, for the cost model."""
        return {self.KERNEL}
