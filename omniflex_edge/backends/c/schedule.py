"""When each step computes each row, and where its results lie, for the least RAM.

The steps are cut into segments. Within one they take turns, and pass rows to each other through
rings; a value that outlives its segment is whole. Segments reuse each other's memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

LANES = 4
"""Positions that a convolution computes at a time."""
CURSOR_BYTES = 4


@dataclass(frozen=True)
class Task:
    """A step, as the schedule sees it. Tasks are numbered, and each has one result."""

    inputs: tuple[int, ...]
    rows: int
    """How many it works through."""
    columns: int
    position_bytes: int = 0
    """Of a result that is a map of those rows and columns."""
    total_bytes: int = 0
    """Of any other result, which is ready only after the last row."""
    scratch_bytes: int = 0
    window: tuple[int, int, int] | None = (1, 1, 0)
    """The rows that it reads: how many, the stride and the top padding. None for all at once."""
    reads: tuple[Sequence[range], ...] = ()
    """In place of a window: for each input, the rows that each of its own rows reads."""
    lanes: int = 1
    """Positions that it computes at a time."""
    reads_lanes: bool = False
    """Whether it reads its lanes side by side, even across the end of a row."""


class Place(NamedTuple):
    offset: int
    held: int
    """The rows of a ring, or 0 for a whole value."""
    scratch: int


@dataclass(frozen=True)
class Schedule:
    turns: list[int]
    """At each, a task computes its next row."""
    places: list[Place]
    workspace_bytes: int


def plan(tasks: Sequence[Task], alignment: int) -> Schedule:
    planner = _Planner(tasks)
    return min(
        (planner.place(starts, alignment) for starts in planner.best_cuts()),
        key=lambda schedule: schedule.workspace_bytes,
    )


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@dataclass
class _Block:
    """Bytes that are in use from one segment to another."""

    size: int
    first: int
    last: int
    offset: int = field(default=0, compare=False)


class _Planner:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.readers: list[list[int]] = [[] for _ in tasks]
        for index, task in enumerate(tasks):
            for source in task.inputs:
                self.readers[source].append(index)
        self.last_use = [max(each, default=index) for index, each in enumerate(self.readers)]

    def best_cuts(self) -> list[list[int]]:
        """Where segments begin, for the least peak: with the most segments, and with the fewest."""
        costs, count = self._segment_costs(), len(self.tasks)
        peaks = [0] + [math.inf] * count
        for (start, stop), cost in costs.items():
            peaks[stop] = min(peaks[stop], max(peaks[start], cost))
        found = []
        for choose in (max, min):
            cuts: dict[int, list[int]] = {0: []}
            for (start, stop), cost in costs.items():
                if cost <= peaks[count] and start in cuts:
                    new = [*cuts[start], start]
                    cuts[stop] = choose(cuts.get(stop, new), new, key=len)
            found += [cuts[count]] * (cuts[count] not in found)
        return found

    def place(self, starts: list[int], alignment: int) -> Schedule:
        turns, held, segment_of, scratches = [], [], [], []
        for segment, (start, stop) in enumerate(pairwise([*starts, len(self.tasks)])):
            more, rings = self._run(start, stop)
            turns += more
            held += rings
            segment_of += [segment] * (stop - start)
            size = max(task.scratch_bytes for task in self.tasks[start:stop])
            scratches.append(_Block(round_up(size, alignment), segment, segment))
        results = [
            _Block(round_up(self._size(i, held[i]), alignment), segment_of[i], segment_of[last])
            for i, last in enumerate(self.last_use)
        ]
        size = _allocate(results + scratches, round_up(CURSOR_BYTES * len(self.tasks), alignment))
        places = [
            Place(result.offset, rows, scratches[result.first].offset)
            for result, rows in zip(results, held, strict=True)
        ]
        return Schedule(turns, places, size)

    def _segment_costs(self) -> dict[tuple[int, int], int]:
        """The RAM of each possible segment, in order of its start. Rings are as in the longest."""
        count = len(self.tasks)
        walls = [i for i, task in enumerate(self.tasks) if i == 0 or task.window is None]
        whole = [self._size(index, 0) for index in range(count)]
        costs = {}
        for wall, end in pairwise([*walls, count]):
            rings = dict(enumerate(self._run(wall, end)[1], wall))
            for start in range(wall, end):
                live, scratch = sum(whole[i] for i in range(start) if self.last_use[i] >= start), 0
                for index in range(start, end):
                    task = self.tasks[index]
                    live, scratch = live + whole[index], max(scratch, task.scratch_bytes)
                    for source in set(task.inputs):
                        if source >= start and self.last_use[source] == index:
                            live += self._size(source, rings[source]) - whole[source]
                    costs[start, index + 1] = live + scratch
        return costs

    def _run(self, start: int, stop: int) -> tuple[list[int], list[int]]:
        """A segment's turns, and its rings' rows. No task runs before another needs its row."""
        tasks = self.tasks
        done = dict.fromkeys(range(start, stop), 0)  # rows
        kept = dict.fromkeys(range(start, stop), 1)
        outlasting = [i for i in done if not i < self.last_use[i] < stop or tasks[i].total_bytes]
        turns = []
        while behind := [i for i in outlasting if done[i] < tasks[i].rows]:
            waiting = [min(behind, key=lambda i: done[i] / tasks[i].rows)]
            while waiting:
                task = tasks[index := waiting[-1]]
                end = round_up((done[index] + 1) * task.columns, task.lanes)
                last_row = (end - 1) // task.columns
                row = min(last_row, task.rows - 1)
                late = [
                    i
                    for i in task.inputs
                    if i >= start and done[i] < min(_rows_read(task, i, row).stop, tasks[i].rows)
                ]
                if late:
                    waiting.append(late[0])
                    continue
                for reader in self.readers[index]:
                    if reader < stop and done[reader] < tasks[reader].rows:
                        oldest = max(_rows_read(tasks[reader], index, done[reader]).start, 0)
                        kept[index] = max(kept[index], last_row + 1 - oldest)
                done[index] = end // task.columns
                turns.append(waiting.pop())
        return turns, [0 if i in outlasting else self._ring_rows(i, kept[i]) for i in done]

    def _ring_rows(self, index: int, kept: int) -> int:
        # Four positions lie side by side, so they must never straddle the ring's end.
        task = self.tasks[index]
        rows = round_up(kept, (lanes := self._lanes(index)) // math.gcd(task.columns, lanes))
        return rows if rows < task.rows else 0

    def _size(self, index: int, held: int) -> int:
        task = self.tasks[index]
        positions = round_up((held or task.rows) * task.columns, self._lanes(index))
        return task.total_bytes + positions * task.position_bytes

    def _lanes(self, index: int) -> int:
        side_by_side = any(self.tasks[reader].reads_lanes for reader in self.readers[index])
        return math.lcm(self.tasks[index].lanes, LANES if side_by_side else 1)


def reading(first: ArrayLike, stop: ArrayLike) -> list[range]:
    """For `Task.reads`. Rows are made in order, and stay until no later row needs them."""
    oldest = np.minimum.accumulate(np.asarray(first)[::-1])[::-1]
    return list(map(range, oldest.tolist(), np.maximum.accumulate(np.asarray(stop)).tolist()))


def _rows_read(task: Task, source: int, row: int) -> range:
    if task.reads:
        found = [rows[row] for i, rows in zip(task.inputs, task.reads, strict=True) if i == source]
        return range(min(each.start for each in found), max(each.stop for each in found))
    size, stride, padding = task.window or (2**31, 0, 0)
    return range(row * stride - padding, row * stride - padding + size)


def _allocate(blocks: list[_Block], base: int) -> int:
    """Give each block the lowest offset that is free for its life. Returns the bytes in use."""

    def in_order(order: list[_Block]) -> int:
        for count, block in enumerate(order):
            block.offset = base
            rivals = [b for b in order[:count] if b.first <= block.last and block.first <= b.last]
            for rival in sorted(rivals, key=lambda b: b.offset):
                if rival.offset >= block.offset + block.size:
                    break
                block.offset = max(block.offset, rival.offset + rival.size)
        return max(block.offset + block.size for block in order)

    orders = [
        sorted(blocks, key=lambda b: -b.size),
        sorted(blocks, key=lambda b: (b.first == b.last, -b.size)),
        sorted(blocks, key=lambda b: (b.first, b.first - b.last)),
    ]
    return in_order(min(orders, key=in_order))
