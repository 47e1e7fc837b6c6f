"""An integer graph as one kernel path's steps, with their schedule and their places in RAM."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

from omniflex_edge.ccode import schedule
from omniflex_edge.ccode.integer import IntegerGraph, IntegerNode
from omniflex_edge.ccode.paths import KernelPath
from omniflex_edge.ccode.schedule import LANES, Task, round_up
from omniflex_edge.graph import IMAGE, Shape, ops

Kernel = Literal[
    "pixels",
    "pointwise",
    "conv",
    "sliding",
    "depthwise",
    "add",
    "max_pool",
    "average_pool",
    "image",
    "select",
    "sum",
    "contrast",
    "tokens",
    "attention",
    "dense",
    "rescale",
    "head",
]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
"""In the order in which `forward.c` tells them apart."""
CONVOLUTIONS: tuple[Kernel, ...] = ("pixels", "pointwise", "conv", "sliding")

FILL_BYTES = 12
"""Of the padding of a convolution of the image."""


@dataclass(frozen=True)
class Step:
    """A node is one step, or for `attention` two, or for each of its parts one."""

    kernel: Kernel
    node: IntegerNode
    inputs: tuple[str, ...]
    result: str
    part: int = 0

    @property
    def reads_whole(self) -> bool:
        return self.kernel in ("attention", "dense", "rescale", "head")


class Layout:
    """`plain` names the convolutions whose weights a path that blends them could not."""

    def __init__(self, graph: IntegerGraph, path: KernelPath, plain: Collection[str] = ()) -> None:
        self.graph, self.path, self._plain = graph, path, plain
        self.steps = [self._faster(step) for step in _steps(graph)]

    @cached_property
    def schedule(self) -> schedule.Schedule:
        return schedule.plan([self._task(step) for step in self.steps], self.path.multiple)

    @property
    def workspace_bytes(self) -> int:
        return self.schedule.workspace_bytes

    @cached_property
    def makers(self) -> dict[str, int]:
        """The step that holds each result."""
        return {step.result: index for index, step in reversed(list(enumerate(self.steps)))}

    def fuses(self, node: IntegerNode) -> bool:
        """Whether a convolution, or attention's queries, are requantized within the product."""
        unusual = node.position or node.shift or node.wide_queries or node.name in self._plain
        return self.path.blended and not unusual

    @property
    def blends_sums(self) -> bool:
        """Whether the other convolutions have blended weights all the same."""
        return self.path.blended and not self._plain

    def pitch(self, name: str) -> int:
        return self.path.padded(self.graph.shapes[name][2])

    def depth(self, step: Step) -> int:
        """The terms of one output, padding included."""
        node = step.node
        if step.kernel == "pixels":
            return self.path.walked(self.graph.depth(node))
        if step.kernel in CONVOLUTIONS:
            return node.window.taps * self.pitch(node.inputs[0])
        if step.kernel == "dense":
            return self.graph.positions(node) * self.pitch(node.inputs[0])
        return node.parts[step.part].size if node.parts else node.window.taps

    def token_slots(self, node: IntegerNode) -> int:
        return self.path.padded(self.graph.positions(node))

    def scratch_bytes(self, step: Step) -> int:
        node, path = step.node, self.path
        if step.kernel == "sliding":
            return path.vector_bytes * self.depth(step) // 2
        if step.kernel in CONVOLUTIONS:
            depth = path.padded(self.depth(step))
            sums = (
                0 if self.fuses(node) else 16 * min(round_up(node.channels, 4), path.rows_at_once)
            )
            patches = LANES * depth + FILL_BYTES if step.kernel == "pixels" else 0
            return path.vector_bytes * depth + max(sums, patches)
        if step.kernel in ("depthwise", "max_pool", "average_pool"):
            return 4 * node.window.taps + self.pitch(node.name) * (step.kernel == "depthwise")
        if step.kernel == "attention":
            per_channel = 16 + node.heads * path.wide_bytes + 2 * LANES
            return 16 * self.token_slots(node) + per_channel * self.pitch(node.name)
        return 0

    def extent(self, step: Step) -> Shape:
        """The map whose rows a step works through."""
        if step.kernel == "image":
            return self.graph.input_shape
        pools = step.kernel in ("sum", "contrast", "tokens")
        return self.graph.input_of(step.node) if pools else self.graph.shapes[step.node.name]

    def _faster(self, step: Step) -> Step:
        window, columns = step.node.window, self.extent(step)[1]
        slides = (window.size[1], window.stride[1], columns % LANES) == (3, 1, 0)
        if step.kernel == "conv" and slides and self.fuses(step.node):
            return replace(step, kernel="sliding")
        return step

    def _task(self, step: Step) -> Task:
        node, (rows, columns, channels) = step.node, self.extent(step)
        pitch, window = self.path.padded(channels), node.window
        totals = {
            "sum": 4 * pitch,
            "contrast": 8 * pitch,
            "attention": round_up(rows * columns, LANES) * pitch
            if node.gives_map
            else 4 * channels,
            "tokens": self.path.padded(rows * columns) * pitch * self.path.token_copies,
        }
        has_map = step.kernel not in totals and node is not self.graph.nodes[-1] and not step.part
        reads = {"contrast": (3, 1, 1), "image": (1, 1, 0)}.get(
            step.kernel, (window.size[0], window.stride[0], window.padding[0])
        )
        return Task(
            inputs=tuple(self.makers[name] for name in step.inputs),
            rows=1 if step.reads_whole else rows,
            columns=columns,
            position_bytes=pitch * (has_map or step.kernel == "image"),
            total_bytes=totals.get(step.kernel, 0),
            scratch_bytes=self.scratch_bytes(step),
            window=None if step.reads_whole else reads,
            lanes=LANES if step.kernel in CONVOLUTIONS else 1,
            reads_lanes=step.kernel == "pointwise",
        )


def _steps(graph: IntegerGraph) -> list[Step]:
    """Those that need a whole input come as late as they can, so that more can share rings."""
    steps = []
    for node in graph.nodes:
        name, inputs = node.name, node.inputs
        if node.kind == "conv" and inputs == (IMAGE,):
            steps.append(Step("pixels", node, (), name))
            continue
        if IMAGE in inputs and not any(step.kernel == "image" for step in steps):
            steps.append(Step("image", node, (), IMAGE))
        if node.kind == "attention":
            steps.append(Step("tokens", node, inputs[:1], tokens := f"{name}/tokens"))
            steps.append(Step("attention", node, (tokens, *inputs[1:]), name))
        elif node.parts:
            for index, part in enumerate(node.parts):
                # A later part adds to the first one's result, and so reads it.
                steps.append(
                    Step(node.kind, node, (part.name, name)[: 1 + bool(index)], name, index)
                )
        else:
            pointwise = node.kind == "conv" and node.window == ops.Window()
            steps.append(Step("pointwise" if pointwise else node.kind, node, inputs, name))
    phases: dict[str, int] = {}
    for step in steps:
        before = max((phases[name] for name in step.inputs), default=0)
        phases[step.result] = before + step.reads_whole
    return sorted(steps, key=lambda step: phases[step.result])
