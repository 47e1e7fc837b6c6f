"""How many cycles a run of Thumb instructions takes when memory has no wait states.

M0+, M3 and M4 follow the instruction timings in Arm's reference manuals. Arm publishes none for
the M33, which follows measurements on an RP2350 (github.com/jnk0le/random, "pipeline cycle
test"). Where the time depends on the operands, as a division's does, the middle is taken. An
instruction that an IT block skips is charged as if it ran.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import capstone

from omniflex_edge.cortexm.cores import Core

Unit = Literal["load", "store", "pair", "multiple", "multiply", "divide", "branch", "other"]

_UNITS: dict[Unit, str] = {
    "pair": "ldrd|strd",
    "multiple": "ldm.*|stm.*|push|pop",
    "load": "ldr.*|tb[bh]",
    "store": "str.*",
    "multiply": "mul|ml[as]|[su]m[ulam].*",
    "divide": "[su]div",
    "branch": "b|bl|bx|blx|cbn?z",
    "other": ".*",
}
_REGISTER = re.compile(r"\b(?:r\d+|sb|sl|fp|ip|sp|lr|pc)\b")
_SHIFTED = re.compile(r", (?:lsl|lsr|asr|ror|rrx)")
_SIMD = re.compile(r"pkh..|[su]sat(16)?|q.*|[su][qh]?(add|sub|asx|sax)\d*|usada?8|sel")
_EXTEND_AND_ADD = re.compile(r"[su]xta.*")
_LONG_MULTIPLY = re.compile(r"[su]mull|[su]mlal.*|smlsld.*|umaal")
_COMPARISONS = ("cmp", "cmn", "tst", "teq")
_WRITES_ONLY = re.compile(r"mov.*|mvn|[su]xt.*|rev.*|rbit|clz|adr")


@dataclass(frozen=True)
class Instruction:
    name: str
    """Without its condition or width."""
    mnemonic: str
    narrow: bool
    unit: Unit
    registers: tuple[str, ...]
    """As they are written, from left to right."""
    address: tuple[str, ...]
    """Those that say where a load or store goes."""
    in_place: bool
    """Whether its destination is an input too, as in `adds r0, r1`."""
    shifted: bool
    """Whether its last operand is shifted or rotated on the way in."""

    @property
    def transfers(self) -> tuple[str, ...]:
        """The registers that a load or store moves."""
        if self.unit == "multiple":
            return self.registers[len(self.address) :]
        return self.registers[: len(self.registers) - len(self.address)]

    @property
    def results(self) -> tuple[str, ...]:
        if self.name.startswith(("ld", "pop")):
            return self.transfers
        if self.unit not in ("multiply", "divide", "other") or self.name in _COMPARISONS:
            return ()
        return self.registers[: 2 if _LONG_MULTIPLY.fullmatch(self.name) else 1]

    @property
    def to_label(self) -> bool:
        return self.name in ("b", "bl", "cbz", "cbnz")

    @property
    def always_jumps(self) -> bool:
        unconditional = self.mnemonic.removesuffix(".w") == self.name
        return unconditional and (self.name in ("b", "bl", "bx", "blx") or "pc" in self.results)


@lru_cache(maxsize=2**14)
def decode(code: bytes) -> tuple[Instruction, ...]:
    """The instructions of a run of Thumb code."""
    # A disassembler remembers an unfinished IT block, so each run gets a new one.
    thumb = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    return tuple(
        _instruction(each.insn_name(), each.mnemonic, each.op_str, each.size)
        for each in thumb.disasm(code, 0)
    )


@lru_cache(maxsize=2**14)
def _instruction(name: str, mnemonic: str, operands: str, size: int) -> Instruction:
    unit = next(unit for unit, names in _UNITS.items() if re.fullmatch(names, name))
    address = operands.partition("{")[0] if unit == "multiple" else operands.partition("[")[2]
    return Instruction(
        name=name,
        mnemonic=mnemonic,
        narrow=size == 2,
        unit=unit,
        registers=tuple(_REGISTER.findall(operands)),
        address=tuple(_REGISTER.findall(address)),
        in_place=name in ("bfi", "bfc", "movt")
        or (operands.count(",") == 1 and not _WRITES_ONLY.fullmatch(name)),
        shifted="[" not in operands and bool(_SHIFTED.search(operands)),
    )


def _m0plus(this: Instruction, before: Instruction | None) -> int:
    if this.unit == "multiple":
        return 1 + len(this.transfers)
    return 2 if this.unit in ("load", "store") else 1


def _m4(this: Instruction, before: Instruction | None) -> int:
    if this.unit == "load":
        pipelined = (
            before and before.unit == "load" and set(before.results).isdisjoint(this.address)
        )
        return 1 if pipelined else 2
    if this.unit in ("pair", "multiple"):
        return 1 + len(this.transfers)
    return 7 if this.unit == "divide" else 1


def _m3(this: Instruction, before: Instruction | None) -> int:
    slow = {"mla": 2, "mls": 2, "smull": 4, "umull": 4, "smlal": 5, "umlal": 5}
    return slow.get(this.name) or _m4(this, before)


def _m33(this: Instruction, before: Instruction | None) -> int:
    stall = bool(before and not set(_late_results(before)).isdisjoint(_early_inputs(this, before)))
    if this.unit in ("pair", "multiple"):
        return stall + len(this.transfers)
    if this.unit == "divide":
        return stall + 7
    if before and before.narrow and this.narrow and this.name in ("it", "nop", "b"):
        return 0  # issued together with the one before
    return stall + 1 + (this.mnemonic == "muls")


def _late_results(this: Instruction) -> tuple[str, ...]:
    """What the M33 has ready only two cycles after the instruction's last."""
    if this.unit in ("load", "pair", "multiple"):
        return this.results[-1:]
    late = this.shifted or _SIMD.fullmatch(this.name) or _EXTEND_AND_ADD.fullmatch(this.name)
    return this.results if late or (this.unit == "multiply" and this.mnemonic != "muls") else ()


def _early_inputs(this: Instruction, before: Instruction) -> tuple[str, ...]:
    """What the M33 needs in an instruction's first cycle: not an accumulator, nor data to store."""
    if this.unit in ("load", "store", "pair", "multiple"):
        return this.address
    if this.unit == "multiply":
        return this.registers[len(this.results) :][:2]
    chains = before.unit != "load" and not _SIMD.fullmatch(before.name)
    if chains and _EXTEND_AND_ADD.fullmatch(this.name):
        return this.registers[2:]
    return this.registers if this.in_place else this.registers[len(this.results) :]


_TIMINGS: dict[Core, Callable[[Instruction, Instruction | None], int]] = {
    "cortex-m0plus": _m0plus,
    "cortex-m3": _m3,
    "cortex-m4": _m4,
    "cortex-m33": _m33,
}


def count(core: Core, block: Sequence[Instruction], before: Instruction | None = None) -> int:
    """Cycles for `block` with no branch taken, if the program runs on into it from `before`."""
    return sum(map(_TIMINGS[core], block, (before, *block)))


def refill(core: Core, block: Sequence[Instruction]) -> int:
    """The extra cycles when the branch that ends `block` is taken."""
    branch = block[-1]
    if core == "cortex-m0plus":
        return 2 if branch.name in ("bl", "pop") else 1
    if core == "cortex-m33" and len(block) > 1 and not _m33(branch, before := block[-2]):
        # Issued early, it still has to wait for flags that its partner sets.
        return 2 if before.mnemonic == f"{before.name}s" or not before.results else 1
    return 1 if branch.to_label else 2
