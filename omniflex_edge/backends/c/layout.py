"""An integer graph as one kernel path's steps, with their schedule and their places in RAM."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from omniflex_edge.backends.c.arithmetic import Numbers
from omniflex_edge.backends.c.ops import Input
from omniflex_edge.backends.c.ops.base import Fields, Step
from omniflex_edge.backends.c.paths import KernelPath
from omniflex_edge.backends.c.program import IntegerGraph
from omniflex_edge.backends.c.schedule import Place, Schedule, plan

Optimize = Literal["balanced", "speed"]
"""`speed` spends flash and RAM where that saves cycles. The outputs are the same."""

RING_SHIFT = 20  # exact for maps of up to 1,024 rows


class Layout:
    """Without `numbers`, every node is taken to suit its fastest kernel."""

    def __init__(
        self,
        graph: IntegerGraph,
        path: KernelPath,
        numbers: Mapping[str, Numbers] | None = None,
        optimize: Optimize = "balanced",
    ) -> None:
        self.graph, self.path, self.numbers = graph, path, numbers or {}
        self.for_speed = optimize == "speed"
        steps: list[Step] = []
        # Those that need a whole input come as late as they can, so that more can share rings.
        phases: dict[str, int] = {}
        for step in (step for node in graph.nodes for step in node.steps(self)):
            for name in (x for x in step.inputs if x in graph.inputs and x not in phases):
                steps += Input(name=name, channels=graph.inputs[name][2]).steps(self)
                phases[name] = 0
            phases[step.result] = max((phases[x] for x in step.inputs), default=0) + step.WHOLE
            steps.append(step)
        self.steps = sorted(steps, key=lambda step: phases[step.result])

    @cached_property
    def schedule(self) -> Schedule:
        return plan([step.task() for step in self.steps], self.path.multiple)

    @property
    def workspace_bytes(self) -> int:
        return self.schedule.workspace_bytes

    @cached_property
    def makers(self) -> dict[str, int]:
        """The step that holds each result."""
        return {step.result: index for index, step in reversed(list(enumerate(self.steps)))}

    def pitch(self, name: str) -> int:
        return self.path.padded(self.graph.shapes[name][2])

    def place_of(self, name: str) -> Place:
        return self.schedule.places[self.makers[name]]

    def map_of(self, name: str) -> str:
        """A result's `map_t`."""
        (offset, held, _), step = self.place_of(name), self.steps[self.makers[name]]
        (rows, columns, _), inverse = step.extent, held and -(-(2**RING_SHIFT) // held)
        return _braced(offset, columns * step.pitch, inverse, held, rows, columns, step.pitch)

    def input_fields(self, name: str) -> Fields:
        """Of a step that reads one of the model's inputs where the caller has it."""
        rows, columns, channels = self.graph.inputs[name]
        own = _braced(0, columns * channels, 0, 0, rows, columns, channels)
        return {"input": own, "end": list(self.graph.inputs).index(name)}


def _braced(*numbers: int) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"
