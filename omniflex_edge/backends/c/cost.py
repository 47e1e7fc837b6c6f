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
from omniflex_edge.graph import Graph
from omniflex_edge.support.errors import InputError

FITTED = Path(__file__).with_name("cost.json")


@dataclass(frozen=True)
class Estimate:
    """RAM includes the input. Neither size is meant to fall below what emulation would measure."""

    instructions: int
    ram_bytes: int
    flash_bytes: int
    cycles: int | None = None
    """At zero wait states, on the cores whose cycles can be counted."""


def estimate(folded: Graph, core: str) -> Estimate:
    """The cost of one sample on a core such as `cortex-m4`."""
    fitted = _fitted(core)
    layout = layout_of(folded, fitted["path"])
    turns, present = loops(layout), parts(layout)

    def total(weights: dict[str, float], counts: Counter[str]) -> int:
        return math.ceil(sum(weights[name] * count for name, count in counts.items() if count))

    cycles, stack = fitted["cycles"].get(core), total(fitted["stack"], present)
    return Estimate(
        instructions=total(fitted["instructions"], turns),
        ram_bytes=layout.graph.input_bytes + layout.workspace_bytes + stack,
        flash_bytes=constant_bytes(layout) + total(fitted["code"], present),
        cycles=total(cycles, turns) if cycles else None,
    )


def layout_of(folded: Graph, path: str) -> Layout:
    return Layout(Lowering(folded).graph, PATHS[path])


def loops(layout: Layout) -> Counter[str]:
    """How often each of the library's loops turns, by `<stage>.<kernel>.<loop>`."""
    found: Counter[str] = Counter()
    for index, turns in Counter(layout.schedule.turns).items():
        step = layout.steps[index]
        for name, count in ({"turns": turns} | step.loops(turns)).items():
            found[f"{step.STAGE}.{step.KERNEL}.{name}"] += count
    return found


def parts(layout: Layout) -> Counter[str]:
    """What decides which code is compiled."""
    traits = Counter(set().union(*(step.traits() for step in layout.steps)))
    return traits + Counter(always=1, steps=len(layout.steps))


def constant_bytes(layout: Layout) -> int:
    """The weights, scales and schedule, as the library stores them."""
    graph = layout.graph
    zeros = {
        node.name: {
            part: np.zeros(shape, dtype) for part, (dtype, shape) in node.array_types(graph).items()
        }
        for node in graph.nodes
    }
    return Constants(layout, zeros).bytes


@cache
def _fitted(core: str) -> dict[str, Any]:
    builds = json.loads(FITTED.read_text())["builds"]
    for build in builds:
        if core in build["cores"]:
            return build
    known = ", ".join(name for build in builds for name in build["cores"])
    raise InputError(f"{core!r} is not one of {known}")
