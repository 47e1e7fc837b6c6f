"""The tensor arena that TFLite Micro needs, found by replaying its allocator."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from omniflex_edge.cortexm.cores import ISA, Core
from omniflex_edge.cortexm.tflm.needs import Build, align, needs
from omniflex_edge.tflite.read import Operator, Subgraph, Tensor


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


_DEVICE = _Sizes(176, 4, 12, 32, 44, 12, 24)
_HOST = _Sizes(560, 8, 24, 64, 88, 16, 32)
_PLANNER_BYTES_PER_BUFFER = 40
_PLANNER_SLACK = 128  # for aligning the planner's own space; up to 56 bytes were measured
_SPARE_SCRATCH_REQUESTS = 12


@dataclass(frozen=True)
class _Buffer:
    size: int
    first: int
    last: int
    """Steps, both included. The graph's inputs arrive at step 0, and operator n runs at n + 1."""


def arena_bytes(graph: Subgraph, core: Core | Literal["host"]) -> int:
    """The size of a 16-byte aligned arena in which AllocateTensors() succeeds.

    "host" is the 64-bit tflite-micro wheel. If `needs.is_modelled` is false for an operator, its
    own buffers are left out.
    """
    build: Build = "host" if core == "host" else ISA[core]
    sizes = _HOST if core == "host" else _DEVICE
    kernels = [needs(op, build) for op in graph.operators]
    scratch = [
        _Buffer(align(size), step, step)
        for step, kernel in enumerate(kernels, start=1)
        for size in kernel.scratch
    ]
    buffers = _tensor_buffers(graph) + scratch

    # Lasting data grows down from the end of the arena.
    tail = (
        sizes.fixed
        + sizes.eval_tensor * len(graph.tensors)
        + sizes.node * len(graph.operators)
        + sum(kernel.state + kernel.tables for kernel in kernels)
        + sizes.pointer * len(scratch)
        + sum(align(tensor.bytes) for tensor in graph.tensors if tensor.variable)
    )
    # The front has three uses in turn. On a small model, either of the first two can be the peak.
    requests = sizes.scratch_request * (len(scratch) + _SPARE_SCRATCH_REQUESTS)
    tables = list(accumulate(kernel.tables for kernel in kernels))
    preparing = requests + max(
        _prepare_bytes(op, sizes) - (tables[-1] - so_far)
        for op, so_far in zip(graph.operators, tables, strict=True)
    )
    planning = align(
        requests + sizes.pointer + sizes.allocation_info * (len(graph.tensors) + len(scratch))
    ) + _PLANNER_BYTES_PER_BUFFER * len(buffers)
    planning += _PLANNER_SLACK
    running = _plan(buffers) + sum(
        align(sizes.pointer * len(ends)) + sum(_described(tensor, sizes) for tensor in ends)
        for ends in (graph.inputs, graph.outputs)
    )
    return align(tail + max(preparing, planning, running))


def live_bytes(graph: Subgraph) -> list[int]:
    """For each operator, the bytes of the tensors that exist while it runs."""
    changes = [0] * (len(graph.operators) + 2)
    for tensor, first, last in _lifetimes(graph):
        if last >= 0:
            changes[max(first, 0)] += tensor.bytes
            changes[last + 1] -= tensor.bytes
    return list(accumulate(changes))[1:-1]


def _described(tensor: Tensor, sizes: _Sizes) -> int:
    """A tensor as a kernel's Prepare() sees it, with a zero point for each scale."""
    return sizes.full_tensor + align(4 + 4 * len(tensor.scales), sizes.pointer)


def _prepare_bytes(op: Operator, sizes: _Sizes) -> int:
    """Prepare() frees nothing until it returns, and many kernels open their tensors twice."""
    opened = op.inputs + op.outputs
    if op.name != "FULLY_CONNECTED":
        opened += op.inputs[:2] + op.outputs[:1]
    return sum(_described(tensor, sizes) for tensor in opened)


def _lifetimes(graph: Subgraph) -> list[tuple[Tensor, int, int]]:
    """Tensors that nothing uses still take space, at step -1."""
    first = {tensor.index: 0 for tensor in graph.inputs}
    last = dict(first)
    for step, op in enumerate(graph.operators, start=1):
        for tensor in op.outputs:
            first.setdefault(tensor.index, step)
        for tensor in op.inputs + op.outputs:
            last[tensor.index] = step
    for tensor in graph.outputs:
        first.setdefault(tensor.index, len(graph.operators))
        last[tensor.index] = len(graph.operators)
    return [
        (tensor, first.get(tensor.index, -1), last.get(tensor.index, -1))
        for tensor in graph.tensors
        if tensor.size and not tensor.constant and not tensor.variable
    ]


def _tensor_buffers(graph: Subgraph) -> list[_Buffer]:
    return [_Buffer(align(tensor.bytes), first, last) for tensor, first, last in _lifetimes(graph)]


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
