"""What the C library will cost, from a model's shape alone: no weights, compiler or emulator.

The workspace and the constants are counted exactly, as if no channel could be dropped. Time is a
weighted sum of how often each loop runs, and code and stack are upper bounds.
`benchmarks/fit_c_cost.py` fits them to the default compiler's output, and writes `cost.json`.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.backends.c.constants import Constants
from omniflex_edge.backends.c.layout import Layout
from omniflex_edge.backends.c.lowering import Lowering
from omniflex_edge.backends.c.paths import PATHS
from omniflex_edge.backends.c.program import PICTURE_TO_SUMS, Interface
from omniflex_edge.backends.c.traffic import Reread, rereads
from omniflex_edge.graph import Graph
from omniflex_edge.support.errors import InputError

FITTED = Path(__file__).with_name("cost.json")
_UNFITTED = {"code": 1024, "stack": 32}
"""Bytes for a kernel that no fitted shape had."""


@dataclass(frozen=True)
class Estimate:
    """RAM includes the input. Neither size is meant to fall below what emulation would measure."""

    instructions: int
    ram_bytes: int
    flash_bytes: int
    cycles: int | None = None
    """At zero wait states, on the cores whose cycles can be counted."""
    rereads: tuple[Reread, ...] = ()


def estimate(folded: Graph, core: str, interface: Interface = PICTURE_TO_SUMS) -> Estimate:
    """The cost of one sample on a core such as `cortex-m4`."""
    fitted = _fitted(core)
    layout = layout_of(folded, fitted["path"], interface)
    turns, present = loops(layout), parts(layout)

    def time(weights: dict[str, float]) -> int:
        def weight(loop: str) -> float:
            """A kernel that no fitted shape had is priced as an add."""
            return weights.get(loop, weights.get(f"add.add.{loop.rpartition('.')[2]}", 0))

        return math.ceil(sum(weight(loop) * count for loop, count in turns.items()))

    def size(figure: str) -> int:
        return sum(fitted[figure].get(part, _UNFITTED[figure]) * n for part, n in present.items())

    cycles, constants = fitted["cycles"].get(core), constants_of(layout)
    return Estimate(
        instructions=time(fitted["instructions"]),
        ram_bytes=layout.graph.input_bytes + layout.workspace_bytes + size("stack"),
        flash_bytes=constants.bytes + size("code"),
        cycles=time(cycles) if cycles else None,
        rereads=rereads(constants),
    )


def layout_of(folded: Graph, path: str, interface: Interface = PICTURE_TO_SUMS) -> Layout:
    return Layout(Lowering(folded, interface=interface).graph, PATHS[path])


def loops(layout: Layout) -> Counter[str]:
    """How often each of the library's loops turns, by `<stage>.<kernel>.<loop>`."""
    found: Counter[str] = Counter()
    for index, turns in Counter(layout.schedule.turns).items():
        step = layout.steps[index]
        for name, count in ({"turns": turns} | step.loops(turns)).items():
            found[f"{step.STAGE}.{step.KERNEL}.{name}"] += count
    return found


def parts(layout: Layout) -> Counter[str]:
    """What decides which code is compiled. Traits that differ only after a colon cost the same."""
    traits = set().union(*(step.traits() for step in layout.steps))
    return Counter(trait.partition(":")[0] for trait in traits) + Counter(
        always=1, steps=len(layout.steps)
    )


def constants_of(layout: Layout) -> Constants:
    """The weights, scales and schedule, as the library stores them, but all zero."""
    graph = layout.graph
    zeros = {
        node.name: {
            part: np.zeros(shape, dtype) for part, (dtype, shape) in node.array_types(graph).items()
        }
        for node in graph.nodes
    }
    return Constants(layout, zeros)


@cache
def _fitted(core: str) -> dict[str, Any]:
    builds = json.loads(FITTED.read_text())["builds"]
    for build in builds:
        if core in build["cores"]:
            return build
    known = ", ".join(name for build in builds for name in build["cores"])
    raise InputError(f"{core!r} is not one of {known}")
