"""The Cortex-M cores that budgets cover."""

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
"""Those that run one instruction at a time, so that any engine's cycles can be counted."""

TRACED_CORES: tuple[Core, ...] = (*CYCLE_CORES, "cortex-m7", "cortex-m55")
"""Those whose cycles can be counted from a trace, as the C library's are."""

PATH_OF: dict[Isa, str] = {"scalar": "portable", "dsp": "dsp", "helium": "helium"}
"""The C library's kernels for each instruction set."""

Engine = Literal["tflm", "c"]
"""What runs a model on a core: TFLite Micro with CMSIS-NN, or our C library."""
