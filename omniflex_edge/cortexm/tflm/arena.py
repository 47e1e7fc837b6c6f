"""The tensor arena that TFLite Micro needs, found by replaying its allocator."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from omniflex_edge.cortexm.cores import ISA, Core
from omniflex_edge.cortexm.tflm.needs import Build, align, needs
from omniflex_edge.tflite.read import LSTM, Operator, Subgraph, Tensor


@dataclass(frozen=True)
class _Sizes:
    """The interpreter's own structures, in bytes."""

    fixed: int
    pointer: int
    eval_tensor: int
    node: int
    full_tensor: int
    """A TfLiteTensor with its quantization header."""
    scratch_request: int
    allocation_info: int
    variable: int
    """The record of one resource variable."""


_DEVICE = _Sizes(176, 4, 12, 32, 44, 12, 24, 20)
_HOST = _Sizes(560, 8, 24, 64, 88, 16, 32, 40)
_PLANNER_BYTES_PER_BUFFER = 40
_PLANNER_SLACK = 128  # for aligning the planner's own space; up to 56 bytes were measured
_SPARE_SCRATCH_REQUESTS = 12
_LEAST_VARIABLES = 20  # Firmware that takes several models makes room for more than one needs.


@dataclass(frozen=True)
class _Buffer:
    size: int
    first: int
    last: int
    """Steps, both included."""


class _Timeline:
    """The step at which each operator starts, and those at which each tensor is made and last used.

    A subgraph's inputs arrive at a step of their own, and its operators run within their caller.
    """

    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph
        self.now = -1
        self.waiting = dict(enumerate(graph.others, start=1))
        self.starts: dict[Operator, int] = {}
        self.first: dict[Tensor, int] = {}
        self.last: dict[Tensor, int] = {}
        self._run(graph)

    def _run(self, graph: Subgraph) -> None:
        self.now += 1
        self._touch(graph.inputs)
        for op in graph.operators:
            self.now += 1
            self.starts[op] = self.now
            self._touch(op.outputs)
            for number in op.options.calls:
                if number in self.waiting:
                    self._run(self.waiting.pop(number))
            self.last |= dict.fromkeys(op.inputs + op.outputs, self.now)
        self._touch(graph.outputs)

    def _touch(self, tensors: tuple[Tensor, ...]) -> None:
        for tensor in tensors:
            self.first.setdefault(tensor, self.now)
            self.last[tensor] = self.now

    def lifetimes(self) -> list[tuple[Tensor, int, int]]:
        """Of the tensors that are planned. Those that nothing uses take space too, at step -1."""
        # A variable's handle points into its operator's state.
        handles = {t for op in self.starts if op.name == "VAR_HANDLE" for t in op.outputs}
        return [
            (tensor, self.first.get(tensor, -1), self.last.get(tensor, -1))
            for tensor in self.graph.all_tensors
            if tensor.size and not (tensor.constant or tensor.variable or tensor in handles)
        ]


def unmodelled(graph: Subgraph) -> str | None:
    """What the model has, apart from its operators, that `arena_bytes` does not follow."""
    if graph.planned_offline:
        return "its own memory plan"
    calls = sum(len(op.options.calls) for op in graph.all_operators)
    if calls != len(graph.others) or _Timeline(graph).waiting:
        return "a subgraph that is never called, or is called from two places"
    return None


def arena_bytes(graph: Subgraph, core: Core | Literal["host"]) -> int:
    """The size of a 16-byte aligned arena in which AllocateTensors() succeeds.

    "host" is the 64-bit tflite-micro wheel. If `needs.is_modelled` is false for an operator, its
    own buffers are left out.
    """
    build: Build = "host" if core == "host" else ISA[core]
    sizes = _HOST if core == "host" else _DEVICE
    timeline = _Timeline(graph)
    operators, tensors = graph.all_operators, graph.all_tensors
    kernels = [needs(op, build) for op in operators]
    scratch = [
        _Buffer(align(size), step := timeline.starts.get(op, -1), step)
        for op, kernel in zip(operators, kernels, strict=True)
        for size in kernel.scratch
    ]
    buffers = [_Buffer(align(t.bytes), *steps) for t, *steps in timeline.lifetimes()] + scratch

    # Lasting data grows down from the end of the arena.
    tail = (
        sizes.fixed
        + 2 * sizes.pointer * len(graph.others)
        + sizes.eval_tensor * len(tensors)
        + sizes.node * len(operators)
        + sum(kernel.state + kernel.tables for kernel in kernels)
        + sizes.pointer * len(scratch)
        + sum(align(tensor.bytes) for tensor in tensors if tensor.variable)
        + _resource_bytes(graph, sizes)
    )
    # The front has three uses in turn. On a small model, either of the first two can be the peak.
    requests = sizes.scratch_request * (len(scratch) + _SPARE_SCRATCH_REQUESTS)
    tables = list(accumulate(kernel.tables for kernel in kernels))
    preparing = requests + max(
        _prepare_bytes(op, sizes) - (tables[-1] - so_far)
        for op, so_far in zip(operators, tables, strict=True)
    )
    planning = align(
        requests
        + sizes.pointer * graph.subgraphs
        + sizes.allocation_info * (len(tensors) + len(scratch))
    ) + _PLANNER_BYTES_PER_BUFFER * len(buffers)
    planning += _PLANNER_SLACK
    running = _plan(buffers) + sum(
        align(sizes.pointer * len(ends)) + sum(_described(tensor, sizes) for tensor in ends)
        for ends in (graph.inputs, graph.outputs)
    )
    return align(tail + max(preparing, planning, running))


def live_bytes(graph: Subgraph) -> list[int]:
    """For each operator, the bytes of the tensors that exist while it runs."""
    timeline, changes = _Timeline(graph), Counter[int]()
    for tensor, first, last in timeline.lifetimes():
        if last >= 0:
            changes[max(first, 0)] += tensor.bytes
            changes[last + 1] -= tensor.bytes
    live = list(accumulate(changes[step] for step in range(timeline.now + 1)))
    return [live[timeline.starts[op]] for op in graph.operators]


def _resource_bytes(graph: Subgraph, sizes: _Sizes) -> int:
    """Resource variables, if they are created with the interpreter's own allocator."""
    handles = [op for op in graph.all_operators if op.name == "VAR_HANDLE"]
    if not handles:
        return 0
    names: dict[Tensor, object] = {t: op.options.variable for op in handles for t in op.outputs}
    stored = {
        names.get(op.inputs[0], op.inputs[0]): op.inputs[1].bytes
        for op in graph.all_operators
        if op.name == "ASSIGN_VARIABLE"
    }
    records = sizes.variable * max(len(set(names.values())), _LEAST_VARIABLES)
    return sum(map(align, (2 * sizes.pointer + 8, records, *stored.values())))


def _described(tensor: Tensor, sizes: _Sizes) -> int:
    """A tensor as a kernel's Prepare() sees it, with a zero point for each scale."""
    return sizes.full_tensor + align(4 + 4 * len(tensor.scales), sizes.pointer)


def _prepare_bytes(op: Operator, sizes: _Sizes) -> int:
    """Prepare() frees nothing until it returns, and many kernels open their tensors twice."""
    opened = op.inputs + op.outputs
    if op.name not in ("FULLY_CONNECTED", "SVDF", LSTM):
        opened += op.inputs[:2] + op.outputs[:1]
    return sum(_described(tensor, sizes) for tensor in opened)


def _plan(buffers: list[_Buffer]) -> int:
    """The greedy planner: largest first, and of equals the latest, each into the lowest gap."""
    order = sorted(buffers, key=lambda buffer: buffer.size)[::-1]
    first = np.array([buffer.first for buffer in order])
    last = np.array([buffer.last for buffer in order])
    starts, ends = np.zeros((2, len(order)), np.int64)
    for placed, buffer in enumerate(order):
        (rivals,) = ((first[:placed] <= buffer.last) & (last[:placed] >= buffer.first)).nonzero()
        rivals = rivals[starts[rivals].argsort()]
        floors = np.concatenate(([0], np.maximum.accumulate(ends[rivals])))
        (gaps,) = (starts[rivals] - floors[:-1] >= buffer.size).nonzero()
        starts[placed] = floors[gaps[0] if len(gaps) else -1]
        ends[placed] = starts[placed] + buffer.size
    return int(ends.max(initial=0))
