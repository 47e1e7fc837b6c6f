"""The Cortex-M cores that budgets cover, and how instructions become time on each."""

from dataclasses import dataclass
from typing import Literal, get_args

Core = Literal[
    "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"
]
CORES: tuple[Core, ...] = get_args(Core)

Isa = Literal["scalar", "dsp", "helium"]
"""CMSIS-NN has one version of a kernel for each of these instruction sets."""

ISA: dict[Core, Isa] = {
    "cortex-m0plus": "scalar",
    "cortex-m3": "scalar",
    "cortex-m4": "dsp",
    "cortex-m7": "dsp",
    "cortex-m33": "dsp",
    "cortex-m55": "helium",
    "cortex-m85": "helium",
}

COUNTED_CORES: tuple[Core, ...] = ("cortex-m0plus", "cortex-m4", "cortex-m55")
"""The core on which each instruction set's kernels were counted."""

CYCLE_CORES: tuple[Core, ...] = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m33")
"""Those whose cycles can be counted. The others run several instructions at once."""


@dataclass(frozen=True)
class Timing:
    """A range of cycles per instruction, and the evidence for it."""

    low: float
    high: float
    board_backed: bool
    basis: str


_MLPERF = "published MLPerf Tiny times"
_DERIVED = "Arm's instruction timings"

# Board ranges are widened by about 6% each way, to hold the cost model's own error.
TIMING: dict[Core, Timing] = {
    "cortex-m0plus": Timing(1.2, 1.9, False, _DERIVED),
    "cortex-m3": Timing(1.2, 2.1, False, _DERIVED),
    "cortex-m4": Timing(1.15, 1.9, True, _MLPERF),
    "cortex-m7": Timing(0.65, 1.6, False, _DERIVED),
    "cortex-m33": Timing(1.15, 1.9, True, _MLPERF),
    "cortex-m55": Timing(1.2, 1.75, True, "Ambiq's published neuralSPOT figures"),
    "cortex-m85": Timing(0.78, 1.8, True, _MLPERF),
}


def latency_ms(core: Core, instructions: int, mhz: float) -> tuple[float, float]:
    """The fastest and slowest time to expect for `instructions` at a clock of `mhz`."""
    timing = TIMING[core]
    milliseconds = instructions / (mhz * 1000)
    return timing.low * milliseconds, timing.high * milliseconds
