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

from omniflex_edge.ccode.arithmetic import EXP_TABLE
from omniflex_edge.ccode.integer import IntegerNode
from omniflex_edge.ccode.layout import CONVOLUTIONS, KERNELS, Layout, Step
from omniflex_edge.ccode.lower import Lowering
from omniflex_edge.ccode.paths import PATHS
from omniflex_edge.ccode.schedule import LANES, round_up
from omniflex_edge.graph import Shape
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError

FITTED = Path(__file__).with_name("cost.json")

_STAGES = {
    **dict.fromkeys(("pixels", "conv", "sliding", "image", "select", "tokens"), "stem"),
    **dict.fromkeys(("max_pool", "average_pool", "sum", "rescale"), "pool"),
    "contrast": "graph",
}
"""Where a kernel's stage has another name."""


@dataclass(frozen=True)
class Estimate:
    """RAM includes the image. Neither size is meant to fall below what emulation would measure."""

    instructions: int
    ram_bytes: int
    flash_bytes: int
    cycles: int | None = None
    """At zero wait states, on the cores whose cycles can be counted."""


def estimate(spec: ModelSpec, core: str) -> Estimate:
    """The cost of one image on a core such as `cortex-m4`."""
    fitted = _fitted(core)
    layout = layout_of(spec, fitted["path"])
    turns, present = loops(layout), parts(layout)

    def total(weights: dict[str, float], counts: Counter[str]) -> int:
        return math.ceil(sum(weights[name] * count for name, count in counts.items() if count))

    cycles, stack = fitted["cycles"].get(core), total(fitted["stack"], present)
    return Estimate(
        instructions=total(fitted["instructions"], turns),
        ram_bytes=math.prod(spec.input_shape) + layout.workspace_bytes + stack,
        flash_bytes=constant_bytes(layout) + total(fitted["code"], present),
        cycles=total(cycles, turns) if cycles else None,
    )


def layout_of(spec: ModelSpec, path: str) -> Layout:
    return Layout(Lowering(spec.folded_graph).graph, PATHS[path])


def loops(layout: Layout) -> Counter[str]:
    """How often each of the library's loops turns, by `<stage>.<kernel>.<loop>`."""
    found: Counter[str] = Counter()
    for index, turns in Counter(layout.schedule.turns).items():
        step = layout.steps[index]
        for name, count in ({"turns": turns} | _step_loops(layout, step, turns)).items():
            found[f"{_STAGES.get(step.kernel, step.kernel)}.{step.kernel}.{name}"] += count
    return found


def parts(layout: Layout) -> Counter[str]:
    """What decides which code is compiled."""
    counts = Counter(step.kernel for step in layout.steps)
    nodes = [step.node for step in layout.steps if step.kernel in (*CONVOLUTIONS, "depthwise")]
    found = {"always": 1, "steps": len(layout.steps)} | {k: min(counts[k], 1) for k in KERNELS}
    found["position"] = any(node.position for node in nodes)
    found["stacked"] = len(layout.graph.attention) > 1
    found["gated"] = any(node.gated for node in layout.graph.attention)
    found["other_windows"] = any(n.kind == "depthwise" and n.window.size != (3, 3) for n in nodes)
    return Counter(found)


def constant_bytes(layout: Layout) -> int:
    """The weights, scales and schedule, as the library stores them."""
    schedule = len(layout.schedule.turns) * (1 + (len(layout.steps) > 255))
    return schedule + sum(_step_bytes(layout, step) for step in layout.steps)


def _step_bytes(layout: Layout, step: Step) -> int:
    node, depth = step.node, layout.depth(step)
    rows, columns, _ = layout.extent(step)
    pitch = layout.pitch(node.name)
    fill = layout.pitch(node.inputs[0]) if any(node.window.padding) else 0
    position = round_up(rows * columns, LANES) * pitch * node.position
    match step.kernel:
        case "pixels" | "pointwise" | "conv" | "sliding" | "dense":
            return (depth + 8) * round_up(node.channels, 4) + fill + 2 * position
        case "depthwise":
            return (layout.path.depthwise_bytes * depth + 8) * pitch + fill
        case "add" | "select":
            return 12 * pitch + position
        case "average_pool":
            return 4 * depth
        case "rescale":
            return 8 * depth
        case "head":
            return (2 * depth + 4 * (not step.part)) * node.channels
        case "attention":
            per_head = (2 * pitch + 8) * pitch + 4 + 4 * node.gated
            return (
                node.heads * per_head + (12 + 8 * node.gives_map) * node.channels + len(EXP_TABLE)
            )
    return 0


def _step_loops(layout: Layout, step: Step, turns: int) -> dict[str, int]:
    node, depth, (rows, columns, channels) = step.node, layout.depth(step), layout.extent(step)
    # Last rows that a stride skips are never made.
    positions = (rows if columns < LANES else turns) * columns
    outputs = positions * layout.path.padded(channels)
    if step.kernel in CONVOLUTIONS:
        return _convolution_loops(layout, step, positions)
    if step.kernel in ("depthwise", "max_pool", "average_pool"):
        down, along = _clear(node, layout.graph.input_of(node))
        lists = rows * columns - down * max(along - 1, 0)
        if step.kernel == "depthwise":
            outputs = positions * round_up(channels, layout.path.depthwise_group)
        return {
            "lists": lists,
            "listed_taps": lists * depth,
            "positions": positions,
            "outputs": outputs,
            "taps": outputs * depth,
            "looped_taps": outputs * depth * (step.kernel == "depthwise" and depth != 9),
        }
    if step.kernel == "attention":
        pitch, slots = layout.pitch(node.name), layout.token_slots(node)
        groups = -(-layout.graph.positions(node) // LANES)
        passes = groups * node.heads
        return {
            "groups": groups,
            "group_channels": groups * pitch,
            "passes": passes,
            "pass_channels": passes * pitch,
            "projections": passes * pitch**2,
            "scores": passes * slots,
            "score_products": passes * slots * pitch,
            "gated_scores": passes * slots * node.gated,
            "map_outputs": groups * pitch * node.gives_map,
        }
    if step.kernel in ("dense", "head"):
        return {
            "outputs": channels,
            "products": depth * round_up(channels, 1 + 3 * (not node.parts)),
        }
    if step.kernel == "rescale":
        return {"outputs": depth}
    return {"row_channels": outputs // columns, "outputs": outputs}


def _convolution_loops(layout: Layout, step: Step, positions: int) -> dict[str, int]:
    node, depth, (rows, columns, _) = step.node, layout.depth(step), layout.extent(step)
    groups, channels = -(-positions // LANES), round_up(node.channels, 4)
    found = {
        "groups": groups,
        "calls": groups * (1 if layout.fuses(node) else -(-channels // layout.path.rows_at_once)),
        "inputs": groups * depth,
        "outputs": groups * channels,
        "products": groups * channels * depth,
        "positioned": groups * channels * node.position,
    }
    if step.kernel in ("pointwise", "sliding"):
        return found
    down, along = _clear(node, layout.graph.input_of(node))
    if step.kernel == "pixels":
        edges = rows * columns - down * along
    else:
        edges = max(groups - down * max(along - LANES + 1, 0) // LANES, 0)
    return found | {
        "window_rows": groups * node.window.size[0],
        "edge_rows": edges * node.window.size[0],
        "edge_taps": edges * (depth if step.kernel == "pixels" else node.window.taps),
    }


def _clear(node: IntegerNode, shape: Shape) -> tuple[int, ...]:
    """How many of a window's steps touch no padding, down and along."""
    window = node.window
    axes = zip(shape, window.size, window.stride, window.padding[::2], strict=False)
    return tuple(
        max((side + before - size) // stride + 1 + before // -stride, 0)
        for side, size, stride, before in axes
    )


@cache
def _fitted(core: str) -> dict[str, Any]:
    builds = json.loads(FITTED.read_text())["builds"]
    for build in builds:
        if core in build["cores"]:
            return build
    known = ", ".join(name for build in builds for name in build["cores"])
    raise InputError(f"{core!r} is not one of {known}")
