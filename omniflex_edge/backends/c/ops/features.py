"""What the operators share that read pooled features, in parts that lie end to end."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np
from pydantic import Field

from omniflex_edge.backends.c.arithmetic import Integers, Numbers
from omniflex_edge.backends.c.ops.base import Fields, IntegerOp, Part, Step
from omniflex_edge.backends.c.schedule import Task
from omniflex_edge.graph import Shape

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer, Scales


@dataclass(frozen=True, eq=False)
class PartStep(Step):
    """One for each part. A later one adds to the first one's result, and so reads it."""

    WHOLE = True

    number: int = 0

    @property
    def depth(self) -> int:
        return self.node.parts[self.number].size

    @property
    def share(self) -> slice:
        start = sum(part.size for part in self.node.parts[: self.number])
        return slice(start, start + self.depth)

    def task(self) -> Task:
        return replace(super().task(), position_bytes=0) if self.number else super().task()

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        part = self.node.parts[self.number]
        offset = self.layout.place_of(part.name).offset + 4 * part.start
        own: Fields = {"start": self.share.start, "input": f"{{.offset = {offset}}}", "other": 0}
        return super().fields(numbers, constants) | own


class FeatureReader(IntegerOp):
    INPUTS = range(1)

    parts: Annotated[tuple[Part, ...], Field(min_length=1)]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def width(self) -> int:
        return sum(part.size for part in self.parts)

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return 1, 1, self.channels

    def check(self, graph: "IntegerGraph") -> None:
        for name, start, size in self.parts:
            if not (
                graph.largest_feature(name) and 0 <= start < start + size <= graph.shapes[name][2]
            ):
                raise ValueError
        graph.check_sums_output(self)

    def bounds(self, graph: "IntegerGraph") -> Integers:
        """On each of the features that it reads."""
        return np.concatenate(
            [np.full(size, graph.largest_feature(n)) for n, _, size in self.parts]
        )

    def features(self, values: Mapping[str, Any]) -> Any:
        return np.concatenate([values[n][..., at : at + size] for n, at, size in self.parts], -1)

    def scales(self, q: "Quantizer") -> "Scales":
        scale, zero = self.features({name: np.array(q.scales[name]) for name in self.sources})
        return scale, zero

    def steps(self, layout: "Layout") -> Iterable[Step]:
        for number, part in enumerate(self.parts):
            inputs = (part.name, self.name) if number else (part.name,)
            yield cast(type[PartStep], self.STEPS[0])(layout, self, inputs, self.name, number)
