"""Which blocks of code ran, and how often. One trace gives any core's cycles."""

import ctypes
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import uclib

from omniflex_edge.cortexm import cycles
from omniflex_edge.cortexm.cores import Core
from omniflex_edge.cortexm.instructions import decode
from omniflex_edge.cortexm.stages import UNSTAGED, stage_of
from omniflex_edge.cortexm.toolchain import host_library
from omniflex_edge.support.errors import CheckFailedError

_MAX_EDGES = 2**20
_EDGE = np.dtype(
    [("times", "u8"), ("unforeseen", "u8"), ("place", "u4", 4), ("stage", "u4"), ("rest", "u4", 2)],
    True,
)
"""`edge_t` in counter.c."""


class _Tally(ctypes.Structure):
    """`tally_t` in counter.c."""

    _fields_ = (
        *(
            (name, ctypes.c_void_p)
            for name in ("code", "stage_at", "edge_at", "expected_after", "edges")
        ),
        ("instructions", ctypes.c_uint64),
        *((n, ctypes.c_uint32) for n in ("base", "halfwords", "capacity", "used", "last", "lost")),
    )


class Visit(NamedTuple):
    """A block of code, each time that it followed one other."""

    code: bytes
    before: bytes
    adjoins: bool
    """Whether it starts where that one ends."""
    times: int
    unforeseen: int
    """How many of those a branch predictor would have got wrong."""
    stage: str
    function: str


class Breakdown(NamedTuple):
    total: int
    stages: dict[str, int]
    """In running order."""
    functions: dict[str, int]
    """The largest first."""


@dataclass(frozen=True)
class Trace:
    visits: tuple[Visit, ...]

    def instructions(self) -> Breakdown:
        return self._add_up(lambda visit: visit.times * len(decode(visit.code)))

    def cycles(self, core: Core) -> Breakdown:
        """At zero wait states. A taken branch is charged to its target."""

        def price(visit: Visit) -> int:
            block, before = decode(visit.code), decode(visit.before)
            taken = bool(before) and (not visit.adjoins or before[-1].always_jumps)
            lost = visit.unforeseen * cycles.MISPREDICTION.get(core, 0)
            return visit.times * cycles.count(core, block, before, taken) + lost

        return self._add_up(price)

    def _add_up(self, price: Callable[[Visit], int]) -> Breakdown:
        stages, functions = Counter[str](), Counter[str]()
        for visit in self.visits:
            cost = price(visit)
            stages[visit.stage] += cost
            functions[visit.function] += cost
        return Breakdown(stages.total(), dict(stages), dict(functions.most_common()))


class Tracer:
    """Follows a run through `code`, which lies at `base` and has `functions` by address."""

    def __init__(self, base: int, code: bytes, functions: dict[int, str]) -> None:
        halfwords = np.frombuffer(code, np.uint16, len(code) // 2)
        self._code = code
        self._functions = sorted(
            ((address - base) // 2, name)
            for address, name in functions.items()
            if 0 <= address - base < len(code)
        )
        stage_at = np.zeros(len(halfwords), np.uint16)
        self._stages = [UNSTAGED]
        for at, name in self._functions:
            if stage := stage_of(name):
                stage_at[at] = len(self._stages)
                self._stages.append(stage)
        self._edges = np.zeros(_MAX_EDGES, _EDGE)
        edge_at, expected_after = np.zeros((2, len(halfwords) + 1), np.uint32)
        self._arrays = (halfwords, stage_at, edge_at, expected_after, self._edges)
        pointers = (array.ctypes.data for array in self._arrays)
        self._tally = _Tally(*pointers, 0, base, len(halfwords), _MAX_EDGES, 1)

    def add(self, blocks: Sequence[tuple[int, int]]) -> None:
        """The addresses and sizes of blocks that ran, in order."""
        pairs = np.array(blocks, np.uint32)
        _hook().count_blocks(
            ctypes.c_void_p(pairs.ctypes.data), len(pairs), ctypes.byref(self._tally)
        )

    def watch(self, engine: unicorn.Uc) -> None:
        # Unicorn's own hook_add takes only Python functions.
        status = uclib.uc_hook_add(
            engine._uch,
            ctypes.byref(ctypes.c_size_t()),
            unicorn.UC_HOOK_BLOCK,
            ctypes.cast(_hook().count_block, ctypes.c_void_p),
            ctypes.cast(ctypes.pointer(self._tally), ctypes.c_void_p),
            ctypes.c_uint64(1),
            ctypes.c_uint64(0),
        )
        if status:
            raise unicorn.UcError(status)

    @property
    def instructions(self) -> int:
        """So far. It may be read while the engine runs."""
        return int(self._tally.instructions)

    def trace(self) -> Trace:
        edges = self._edges[1 : self._tally.used]
        # What runs before the first stage counts towards it.
        first = next((stage for stage in edges["stage"] if stage), 0)
        starts = [at for at, _ in self._functions]
        trace = Trace(
            tuple(
                Visit(
                    code=self._code[2 * at : 2 * (at + length)],
                    before=self._code[2 * origin : 2 * (origin + origin_length)],
                    adjoins=origin + origin_length == at,
                    times=int(times),
                    unforeseen=int(unforeseen),
                    stage=self._stages[stage or first],
                    # GCC names its copies of a function like `multiply.constprop.0`.
                    function=self._functions[bisect_right(starts, at) - 1][1].partition(".")[0],
                )
                for times, unforeseen, (at, length, origin, origin_length), stage in zip(
                    edges["times"],
                    edges["unforeseen"],
                    edges["place"].tolist(),
                    edges["stage"],
                    strict=True,
                )
            )
        )
        if self._tally.lost or trace.instructions().total != self.instructions:
            raise CheckFailedError("the emulator ran code whose cycles cannot be counted")
        return trace


@cache
def _hook() -> ctypes.CDLL:
    source = Path(__file__).with_name("counter.c")
    return ctypes.CDLL(str(host_library({source.name: source.read_text()})))
