"""The Cortex-M7 and M55, which have several instructions under way at once.

Both issue in order. An instruction waits for its operands and its units, and may share a cycle with
the one before it. The rules are those of LLVM's scheduling models, as llvm-mca applies them. That
includes writing results in order, which holds a quick instruction back behind a slow one.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from omniflex_edge.cortexm.cores import Core
from omniflex_edge.cortexm.instructions import EXTEND_AND_ADD, SIMD, Instruction

_SHIFTS = ("lsl", "lsr", "asr", "ror", "rrx")
_EARLY = re.compile(r"[su]sat(16)?|[su]bfx|rev.*|rbit")
_FIRST_SLOT = re.compile(r"[su]xt.*|bf[ic]|clz")
_SLOW_SIMD = re.compile(r"[su]sat(16)?|u?q.*|usada?8")
_SIMPLE = re.compile(r"add|sub|mov|[su]xt[bh]|it|nop|b")
_M55_REFILL = 2
_M55_GATHER_LEAD = 4


@dataclass(frozen=True)
class _Issue:
    """What an instruction asks of a pipeline."""

    reads: tuple[tuple[str, int], ...] = ()
    """Registers, each with how many cycles early it is needed."""
    writes: tuple[tuple[str, int], ...] = ()
    """Registers, each with its latency."""
    units: tuple[str, ...] = ()
    """Each serves one instruction at a time."""
    busy: int = 1
    """Cycles for which it holds them."""
    cycles: int = 1
    """Until the next instruction can issue, unless the two share a cycle."""
    leads: bool = True
    """Whether it can be the first of two in a cycle."""
    follows: bool = True
    latency: int = 1
    """Until it is done, if it writes no register."""


def _each(registers: Iterable[str], cycles: int) -> tuple[tuple[str, int], ...]:
    return tuple((register, cycles) for register in registers)


def _transfer(this: Instruction, lead: int, latency: int) -> _Issue:
    """A load or a store, whose address is needed `lead` cycles early. Two words move in a cycle."""
    loads = this.name.startswith(("ld", "pop", "tb"))
    cycles = -(-len(this.transfers) // 2) or 2
    ready = tuple((name, latency + index // 2) for index, name in enumerate(this.results))
    return _Issue(
        reads=_each(this.address, lead) + (() if loads else _each(this.transfers, -lead)),
        writes=ready + _each(this.address[:1] if this.writes_back else (), 1 - lead),
        cycles=cycles,
    )


@lru_cache(maxsize=2**14)
def _m7(this: Instruction) -> _Issue:
    name, operands = this.name, this.operands
    if this.unit in ("load", "store", "pair", "multiple"):
        word = not name.endswith(("b", "h")) or this.unit == "multiple"
        issue = replace(_transfer(this, 1, 1 if word else 2), latency=2)
        if this.unit in ("pair", "multiple"):
            return replace(issue, leads=False, follows=False)
        return replace(issue, units=("store",) * (this.unit == "store"))
    if this.unit == "multiply":
        reads = _each(operands[:2], 0) + _each(operands[2:], -1)
        return _Issue(reads, _each(this.results, 2), ("multiply",))
    if this.unit == "divide":
        return _Issue(
            _each(operands, 0), _each(this.results, 7), cycles=7, leads=False, follows=False
        )
    if this.unit == "branch":
        return _Issue(_each(this.registers, 0), units=("branch",), latency=2)
    simd = any(kind.fullmatch(name) for kind in (SIMD, _EARLY, _FIRST_SLOT))
    early = this.shifted and name not in _SHIFTS and not _FIRST_SLOT.fullmatch(name)
    early = bool(early or _EARLY.fullmatch(name) or EXTEND_AND_ADD.fullmatch(name) or "pkh" in name)
    return _Issue(
        reads=_each(operands[:-1], 0)
        + _each(operands[-1:], early)
        + (("flags", 0),) * this.reads_flags,
        writes=_each(this.results, 2 if _SLOW_SIMD.fullmatch(name) else 1)
        + (("flags", 1),) * this.sets_flags,
        units=("shift",) * (early or name in _SHIFTS),
        follows=not simd,
    )


@lru_cache(maxsize=2**14)
def _m55(this: Instruction) -> _Issue:
    """Only 16-bit instructions share a cycle, and one of the two must be simple."""
    if found := this.vector:
        # A store takes a result of two cycles' latency a cycle sooner.
        reads = tuple(
            (name, -(found.name == "vstr" and name[0] == "q")) for name in found.inputs
        ) + _each(found.offsets, _M55_GATHER_LEAD)
        writes = _each(found.results, found.latency)
        cycles = found.busy if found.name == "vldm" else 1
        return _Issue(reads, writes, (found.pipe,), found.busy, cycles, leads=False, follows=False)
    if this.unit in ("load", "store", "pair", "multiple"):
        issue = _transfer(this, 0, 2)
    else:
        slow = this.unit == "multiply" or (this.shifted and this.name not in _SHIFTS)
        slow |= any(kind.fullmatch(this.name) for kind in (SIMD, EXTEND_AND_ADD, _EARLY))
        cycles = 7 if this.unit == "divide" else 1
        issue = _Issue(_each(this.operands, 0), _each(this.results, cycles + slow), cycles=cycles)
    simple = _SIMPLE.fullmatch(this.name) and (len(set(this.registers)) < 2 or this.name[0] in "mu")
    paired = this.narrow and this.unit != "multiple"
    return replace(issue, units=() if simple else ("scalar",), leads=paired, follows=paired)


_RULES: dict[Core, Callable[[Instruction], _Issue]] = {"cortex-m7": _m7, "cortex-m55": _m55}
CORES = tuple(_RULES)


class _Pipeline:
    def __init__(self, core: Core) -> None:
        self._rule = _RULES[core]
        self.next_cycle = 0
        self._may_follow = False
        self._written = 0
        self._ready: dict[str, int] = {}
        """For each register, the cycle from which it can be read."""
        self._free: dict[str, int] = {}

    def run(self, block: Sequence[Instruction]) -> None:
        for issue in map(self._rule, block):
            shared = self.next_cycle - 1
            now = shared if self._may_follow and issue.follows else self.next_cycle
            latencies = [latency for _, latency in issue.writes] or [issue.latency]
            now = max(
                now,
                self._written - min(latencies),
                *(self._ready.get(name, -9) + early for name, early in issue.reads),
                *(self._free.get(unit, 0) for unit in issue.units),
            )
            self._free |= dict.fromkeys(issue.units, now + issue.busy)
            self._ready |= {name: now + latency for name, latency in issue.writes}
            self._written = now + max(latencies)
            self._may_follow, self.next_cycle = issue.leads and now != shared, now + issue.cycles

    def jump(self, cycles: int) -> None:
        self._may_follow = False
        self.next_cycle += cycles


def count(
    core: Core, block: Sequence[Instruction], before: Sequence[Instruction], taken: bool
) -> int:
    """Cycles from the last instruction of `before` to that of `block`, if branches are foreseen."""
    pipeline = _Pipeline(core)
    pipeline.run(before)
    start = pipeline.next_cycle
    if taken and core == "cortex-m55":
        # It predicts no branch, but the end of a low-overhead loop takes no time at all.
        pipeline.jump(-1 if before[-1].unit == "loop" else _M55_REFILL)
    elif taken:
        pipeline.jump(0)
    pipeline.run(block)
    return pipeline.next_cycle - start
