"""Compile, run, check against the integer reference, and remember the result."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from omniflex_edge.backends.c.constants import Constants
from omniflex_edge.backends.c.ops.attention import Attention
from omniflex_edge.backends.c.program import IntegerGraph
from omniflex_edge.backends.c.traffic import Reread, rereads
from omniflex_edge.cortexm.cores import ISA, PATH_OF, TRACED_CORES, Core
from omniflex_edge.cortexm.emulation import with_qemu, with_unicorn
from omniflex_edge.cortexm.emulation.cache import remembered
from omniflex_edge.cortexm.emulation.firmware import Execution, Firmware, build
from omniflex_edge.cortexm.toolchain import Compiler, find_compiler
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.firmware.library import DATA_FILE, Library
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.progress import bar, log

BUILT_FOR: dict[Core, Core] = {
    "cortex-m0plus": "cortex-m0plus",
    "cortex-m3": "cortex-m3",
    "cortex-m4": "cortex-m4",
    "cortex-m7": "cortex-m7",
    "cortex-m33": "cortex-m4",
    "cortex-m55": "cortex-m55",
    "cortex-m85": "cortex-m55",
}
"""Cores with the same kernels share one build, which runs unchanged on each of them."""

_HELIUM: Core = "cortex-m55"
_QUICK_INSTRUCTIONS = 10**8
_FEW_OUTPUT_BYTES = 400


class Measurement(Record):
    """The C library's cost on one core, the worst over the images that were run."""

    core: Core
    compiler: str
    flash_bytes: int
    ram_bytes: int
    """The sum of the next five."""
    image_bytes: int
    output_bytes: int = 0
    """0 for up to 400, which a caller keeps on its stack."""
    workspace_bytes: int
    static_bytes: int
    stack_bytes: int
    """Measured; or, if nothing could be run, an upper bound from the compiler's frame sizes."""
    instructions: int | None
    """None for a Helium core when QEMU is not installed."""
    stages: dict[str, int]
    """Instructions by stage, in running order."""
    cycles: int | None
    """At zero wait states. None but on `TRACED_CORES`."""
    stage_cycles: dict[str, int]
    function_cycles: dict[str, int]
    """Without the functions that each calls, the slowest first."""
    rereads: tuple[Reread, ...] = ()


class _Build(Document):
    """One build's measurements, on each core that shares it."""

    KIND: ClassVar[str] = "measurement"

    cores: dict[Core, Measurement]


def measure(
    folder: Path, core: Core, images: Pixels, cc: str | None = None, *, extremes: bool = True
) -> Measurement:
    """Measure a bundle's `c/` folder on NHWC `images`, and with `extremes`, on `extreme_images`."""
    return measure_build(folder, BUILT_FOR[core], images, cc, extremes=extremes)[core]


def measure_build(
    folder: Path, target: Core, images: Pixels, cc: str | None = None, *, extremes: bool = True
) -> dict[Core, Measurement]:
    """The same for every core that is `BUILT_FOR` the `target`, from one run."""
    library, compiler = Library.load(folder), find_compiler(cc)
    library.program.check_samples(images)
    if not len(images):
        raise InputError("measuring needs at least one image")
    files = [folder / name for name in (*library.source_names, DATA_FILE)]
    pixels = hashlib.sha256(images.tobytes()).hexdigest()
    settings = (target, compiler.description, _runnable(target), extremes, pixels)
    make = partial(_measure, folder, library, target, images, compiler, extremes)
    return remembered(_Build, files, settings, make).cores


def build_flags(core: Core) -> tuple[Core, list[str]]:
    """The processor to compile for, and flags. An M7's build differs only in its kernels' order."""
    return ("cortex-m4", ["-DOMNIFLEX_DUAL_ISSUE=1"]) if core == "cortex-m7" else (core, [])


def _runnable(core: Core) -> bool:
    return core != _HELIUM or with_qemu.executable() is not None


def _measure(
    folder: Path,
    library: Library,
    core: Core,
    images: Pixels,
    compiler: Compiler,
    extremes: bool,
    scratch: Path,
) -> _Build:
    source, header = (folder / name for name in library.source_names)
    log.info("Measuring the C library for %s", core)
    processor, flags = build_flags(core)
    firmware = build([source], header, processor, compiler, scratch, flags, library.info.task.CALL)
    runs = _run_all(library, firmware, core, images, extremes) if _runnable(core) else []
    layout = library.layouts[PATH_OF[ISA[core]]]
    update = {"rereads": rereads(Constants(layout, library.program.numbers))}
    sharing = (each for each, built in BUILT_FOR.items() if built == core)
    return _Build(
        cores={
            each: _worst(runs, each, firmware, compiler, images[0].size).model_copy(update=update)
            for each in sharing
        }
    )


def _worst(
    runs: list[Execution], core: Core, firmware: Firmware, compiler: Compiler, image_bytes: int
) -> Measurement:
    longest = max(runs, key=lambda run: run.instructions, default=None)
    counts = [run.trace.cycles(core) for run in runs if core in TRACED_CORES]
    slowest = max(counts, key=lambda count: count.total, default=None)
    parts = {
        "image_bytes": image_bytes,
        "output_bytes": (size := firmware.symbols["outputs"].size) * (size > _FEW_OUTPUT_BYTES),
        "workspace_bytes": firmware.workspace_bytes,
        "static_bytes": firmware.static_bytes,
        "stack_bytes": max(run.stack_bytes for run in runs) if runs else firmware.stack_bound(),
    }
    return Measurement(
        core=core,
        compiler=compiler.description,
        flash_bytes=firmware.flash_bytes,
        ram_bytes=sum(parts.values()),
        instructions=longest.instructions if longest else None,
        stages=longest.stages if longest else {},
        cycles=slowest.total if slowest else None,
        stage_cycles=slowest.stages if slowest else {},
        function_cycles=slowest.functions if slowest else {},
        **parts,
    )


def _run_all(
    library: Library, firmware: Firmware, core: Core, images: Pixels, extremes: bool
) -> list[Execution]:
    graph = library.program.graph
    with bar(f"Emulating {core}", None, " instructions") as progress:
        progress.unit_scale = True

        def checked(image: Pixels) -> Execution:
            run = emulate(firmware, image.tobytes(), graph, progress.update)
            (answer,), (expected,) = library.info.task.results(library.program, image[None])
            if run.overran_workspace:
                raise CheckFailedError(f"on {core}, the C library wrote past its workspace")
            if run.outputs != expected.tolist() or run.answer != answer:
                raise CheckFailedError(
                    f"on {core}, the C library's outputs differ from the integer reference's. "
                    "If its sources were edited, export again; if not, suspect the compiler"
                )
            return run

        runs = [checked(images[0])]
        others = list(images[1:])
        # Only Armv6-M, which has to branch for a maximum, takes notably longer on some images.
        if extremes and (core == "cortex-m0plus" or runs[0].instructions < _QUICK_INSTRUCTIONS):
            others += list(extreme_images(graph))
        progress.total = runs[0].instructions * (1 + len(others))
        return runs + [checked(image) for image in others]


def extreme_images(graph: IntegerGraph) -> Pixels:
    """Black, white and noise."""
    noise = np.random.default_rng(0).integers(0, 256, graph.input_bytes, dtype=np.uint8)
    lowest = np.full_like(noise, 128 * (graph.input_type == "int8"))
    return np.stack([lowest, ~lowest, noise])


def emulate(
    firmware: Firmware,
    image: bytes,
    graph: IntegerGraph,
    progress: Callable[[int], object] = lambda _: None,
) -> Execution:
    """Run one image in the emulator for the firmware's core."""
    emulator = with_qemu if ISA[firmware.core] == "helium" else with_unicorn
    return emulator.run(firmware, image, instruction_limit(graph), progress)


def instruction_limit(graph: IntegerGraph) -> int:
    """Far above what any shape needs, even one that is nearly all padding."""
    values = sum(
        height * width * (channels + 16) for height, width, channels in graph.shapes.values()
    )
    # A layer that pools its tokens has few outputs for all its products.
    attended = sum(
        2
        * node.heads
        * (tokens := graph.positions(node))
        * node.channels
        * (tokens + node.channels)
        for node in graph.nodes
        if isinstance(node, Attention)
    )
    return 200 * (graph.work + attended) + 1000 * values + 10**7
