"""How many cycles a run of Thumb instructions takes when memory has no wait states.

M0+, M3 and M4 follow the instruction timings in Arm's reference manuals. Arm publishes none for
the M33, which follows measurements on an RP2350 (github.com/jnk0le/random, "pipeline cycle
test"). Where the time depends on the operands, as a division's does, the middle is taken. An
instruction that an IT block skips is charged as if it ran. `pipelines` has the M7 and the M55.
"""

from collections.abc import Callable, Sequence

from omniflex_edge.cortexm import pipelines
from omniflex_edge.cortexm.cores import Core
from omniflex_edge.cortexm.instructions import EXTEND_AND_ADD, SIMD, Instruction

MISPREDICTION: dict[Core, int] = {"cortex-m7": 7}
"""Cycles lost on a core that predicts branches. An M7 was measured to lose 6 to 8."""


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
    late = this.shifted or SIMD.fullmatch(this.name) or EXTEND_AND_ADD.fullmatch(this.name)
    return this.results if late or (this.unit == "multiply" and this.mnemonic != "muls") else ()


def _early_inputs(this: Instruction, before: Instruction) -> tuple[str, ...]:
    """What the M33 needs in an instruction's first cycle: not an accumulator, nor data to store."""
    if this.unit in ("load", "store", "pair", "multiple"):
        return this.address
    if this.unit == "multiply":
        return this.registers[len(this.results) :][:2]
    chains = before.unit != "load" and not SIMD.fullmatch(before.name)
    if chains and EXTEND_AND_ADD.fullmatch(this.name):
        return this.registers[2:]
    return this.operands


_TIMINGS: dict[Core, Callable[[Instruction, Instruction | None], int]] = {
    "cortex-m0plus": _m0plus,
    "cortex-m3": _m3,
    "cortex-m4": _m4,
    "cortex-m33": _m33,
}


def count(
    core: Core,
    block: Sequence[Instruction],
    before: Sequence[Instruction] = (),
    taken: bool = False,
) -> int:
    """Cycles for `block`, if the program runs on into it from `before`, or has `taken` a branch."""
    if core in pipelines.CORES:
        return pipelines.count(core, block, before, taken)
    previous = before[-1] if before and not taken else None
    own = sum(map(_TIMINGS[core], block, (previous, *block)))
    return own + (_refill(core, before) if taken else 0)


def _refill(core: Core, block: Sequence[Instruction]) -> int:
    """The extra cycles when the branch that ends `block` is taken."""
    branch = block[-1]
    if core == "cortex-m0plus":
        return 2 if branch.name in ("bl", "pop") else 1
    if core == "cortex-m33" and len(block) > 1 and not _m33(branch, before := block[-2]):
        # Issued early, it still has to wait for flags that its partner sets.
        return 2 if before.mnemonic == f"{before.name}s" or not before.results else 1
    return 1 if branch.to_label else 2
