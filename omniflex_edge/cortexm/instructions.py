"""Thumb code as instructions, with what decides their timing: their unit and their registers."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import capstone

from omniflex_edge.cortexm import helium

Unit = Literal[
    "load", "store", "pair", "multiple", "multiply", "divide", "branch", "other", "loop", "vector"
]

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
SIMD = re.compile(r"pkh..|[su]sat(16)?|q.*|[su][qh]?(add|sub|asx|sax)\d*|usada?8|sel")
EXTEND_AND_ADD = re.compile(r"[su]xta.*")
_LONG_MULTIPLY = re.compile(r"[su]mull|[su]mlal.*|smlsld.*|umaal")
_WIDE_NOP = bytes.fromhex("aff30080")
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
    vector: helium.Decoded | None = None
    writes_back: bool = False
    """Whether a load or store moves its base register on."""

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
    def operands(self) -> tuple[str, ...]:
        """What an instruction that computes reads, with any accumulator last."""
        if self.name.startswith(("smlal", "umlal", "smlsld", "umaal")):
            return self.registers[2:] + self.registers[:2]
        return self.registers if self.in_place else self.registers[len(self.results) :]

    @property
    def sets_flags(self) -> bool:
        return self.name in _COMPARISONS or self.mnemonic.removesuffix(".w") == f"{self.name}s"

    @property
    def reads_flags(self) -> bool:
        conditional = self.mnemonic.removesuffix(".w") not in (self.name, f"{self.name}s")
        return self.name in ("adc", "sbc", "rrx") or (conditional and self.name != "it")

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
    # Capstone 5 does not know Armv8.1-M, so it is shown a NOP in place of each such instruction.
    known, newer, at = bytearray(code), {}, 0
    while at < len(code):
        wide = code[at + 1] >= 0xE8
        if wide and (found := helium.decode(code[at : at + 4])):
            newer[at], known[at : at + 4] = found, _WIDE_NOP
        at += 4 if wide else 2
    # A disassembler remembers an unfinished IT block, so each run gets a new one.
    thumb = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    return tuple(
        _newer(newer[each.address])
        if each.address in newer
        else _instruction(each.insn_name(), each.mnemonic, each.op_str, each.size)
        for each in thumb.disasm(bytes(known), 0)
    )


def _newer(found: helium.Decoded) -> Instruction:
    unit: Unit = "loop" if found.name == "le" else "vector"
    return Instruction(found.name, found.name, False, unit, (), (), False, False, found)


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
        writes_back="!" in operands or "], " in operands or name in ("push", "pop"),
    )
