"""From a count of cycles or instructions to a range of times on a part.

firmware_notes/budgets.md gives the evidence for each figure here.
"""

from dataclasses import dataclass
from typing import Literal

from omniflex_edge.cortexm.cores import CYCLE_CORES, TRACED_CORES, Core, Engine
from omniflex_edge.cortexm.flash import cache_of
from omniflex_edge.cortexm.targets import Target

Range = tuple[float, float]

SLOWDOWN: dict[Core, Range] = {
    "cortex-m0plus": (1.0, 1.55),
    "cortex-m3": (1.0, 1.55),
    "cortex-m4": (1.0, 1.55),
    "cortex-m7": (1.0, 1.55),
    "cortex-m33": (1.0, 1.6),
    "cortex-m55": (1.05, 1.5),
    "cortex-m85": (1.0, 1.9),
}
"""What memory multiplies the cycles by, on a part that has no range of its own."""

_BOARD_BACKED: tuple[Core, ...] = ("cortex-m4", "cortex-m33", "cortex-m55", "cortex-m85")

PIPELINE: dict[tuple[Engine, Core], Range] = {
    ("c", "cortex-m85"): (0.75, 1.05),
    ("tflm", "cortex-m7"): (0.7, 0.85),
    ("tflm", "cortex-m55"): (1.08, 1.19),
    ("tflm", "cortex-m85"): (0.8, 0.9),
}
"""Cycles per instruction at zero wait states, where cycles are not counted."""

MEASURED_MARGIN = 0.1
"""How far other models are taken to stray from the factor that one was measured to have."""


@dataclass(frozen=True)
class Factor:
    """How many cycles of a part's clock go to each counted cycle, or to each instruction."""

    low: float
    high: float
    per: Literal["counted cycle", "instruction"]
    board_backed: bool
    basis: str

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g} cycles per {self.per}, from {self.basis}"


def counts_cycles(target: Target, engine: Engine) -> bool:
    """Whether its factor multiplies cycles, and not instructions."""
    if target.core in CYCLE_CORES:
        return True
    by_instruction = target.measured and target.measured.per == "instruction"
    return engine == "c" and target.core in TRACED_CORES and not by_instruction


def factor(target: Target, engine: Engine) -> Factor:
    counted = counts_cycles(target, engine)
    per: Literal["counted cycle", "instruction"] = "counted cycle" if counted else "instruction"
    if engine == "c" and (run := target.measured):
        floor = 1.0 if counted else 0.0
        low, high = (max(run.factor, floor) * (1 + m) for m in (-MEASURED_MARGIN, MEASURED_MARGIN))
        real = run.source == "measured"
        basis = f"a run on {'your board' if real else 'an emulator'} at {run.mhz:g} MHz"
        return Factor(max(low, floor), high, per, real, basis)
    fewest, most = (1.0, 1.0) if counted else PIPELINE[engine, target.core]
    low, high = target.slowdown or SLOWDOWN[target.core]
    backed = target.core in _BOARD_BACKED
    if target.slowdown:
        basis = f"the slowdown listed for {target.name}"
    else:
        basis = f"published times of {'parts with this core' if backed else 'Cortex-M4 parts'}"
    if not counted:
        basis = f"a model of the pipeline and {basis}"
    return Factor(fewest * low, most * high, per, backed, basis)


def latency_ms(
    target: Target, engine: Engine, instructions: int | None, cycles: int | None, mhz: float
) -> Range | None:
    """The fastest and slowest time to expect at a clock of `mhz`, if the count is known."""
    count = cycles if counts_cycles(target, engine) else instructions
    if count is None:
        return None
    scale = factor(target, engine)
    return scale.low * count / (mhz * 1000), scale.high * count / (mhz * 1000)


def with_flash(
    target: Target, engine: Engine, time: Range, flash_ms: Range, bare_ms: float
) -> Range:
    """`time` with the reading of external flash. `bare_ms` is the counted cycles' alone."""
    cache = cache_of(target)
    overlaps = cache and cache.prefetch

    def at_least(ms: float) -> float:
        return max(ms, flash_ms[0]) if overlaps else ms + flash_ms[0]

    if engine == "c" and target.measured:
        # That factor holds the reads of the model that was measured, which may have been few.
        return max(time[0], at_least(bare_ms)), max(time[1], bare_ms + flash_ms[0])
    return at_least(time[0]), time[1] + flash_ms[1]
