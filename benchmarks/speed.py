"""`--optimize speed` against its bars, and GCC against the packaged clang, on every counted core.

OMNIFLEX_EDGE_SHARED names the folder with the models and TFLite Micro's figures. Arguments choose
some models by name. Exits 1 on a missed bar. What needs a missing tool is skipped.
"""

import dataclasses
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
from c_library import load_tflm, right

import omniflex_edge
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.cores import ISA, TRACED_CORES
from omniflex_edge.cortexm.emulation import camera, measure
from omniflex_edge.cortexm.emulation.measurement import extreme_images
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library
from omniflex_edge.reports.tables import Table, to_terminal
from omniflex_edge.support.units import format_count, format_size


class Case(NamedTuple):
    file: str
    times_fewer: float | None = None
    """Cycles on an M4, against TFLite Micro with CMSIS-NN."""
    most_cycles: int | None = None
    most_kib: tuple[int, int] | None = None
    """RAM and flash."""
    task: str | None = None
    dataset: str | None = None


CASES = {
    "mlperf-resnet": Case("tflm/models/mlperf-resnet.tflite", 3.3, most_kib=(40, 260)),
    "mlperf-kws": Case("tflm/models/mlperf-kws.tflite", 2.5),
    "mlperf-vww": Case("tflm/models/mlperf-vww.tflite", 4.4),
    "mlperf-ad": Case("tflm/models/mlperf-ad.tflite", 1.7),
    "mlperf-streaming": Case("imports/mlperf-streaming.tflite", most_cycles=1_300_000, task="raw"),
    "hybrid-digits": Case("models/hybrid-digits.keras", 10, dataset="digits"),
}
FRAMES, MOST_FRAME_CYCLES = ("320x240:rgb565-le", "320x240:rgb565-be"), 1_000_000
GCC, MOST_GCC_EXCESS = "arm-none-eabi-gcc", 0.1


def libraries(case, shared, folder):
    """The `c/` folder in each form, with the same integers."""
    bundle = omniflex_edge.export(
        weights=shared / case.file,
        task=case.task,
        dataset=case.dataset,
        format=["c"],
        out=folder / "bundle",
    )
    library = Library.load(bundle.artifact_path("c"))
    image = extreme_images(library.program.graph)[-1:]
    info = library.info.model_copy(update={"optimize": "speed"})
    write_library(dataclasses.replace(library, info=info), folder / "speed", image)
    return {"balanced": bundle.artifact_path("c"), "speed": folder / "speed"}, image


def misses(case, found, peer):
    if case.times_fewer and peer / found.cycles < case.times_fewer:
        yield f"{case.times_fewer}x fewer cycles"
    if case.most_cycles and found.cycles > case.most_cycles:
        yield f"{case.most_cycles:,} cycles"
    sizes = found.ram_bytes, found.flash_bytes
    for what, size, most in zip(("RAM", "flash"), sizes, case.most_kib or (), strict=False):
        if size > most * 1024:
            yield f"{most} KiB of {what}"


def gcc_excess(what, ours, theirs, missed):
    """In cycles and in instructions."""
    excess = theirs.cycles / ours.cycles - 1, theirs.instructions / ours.instructions - 1
    if max(excess) > MOST_GCC_EXCESS:
        missed.append(f"{what}: GCC within {MOST_GCC_EXCESS:.0%} of clang")
    return tuple(f"{each:+.1%}" for each in excess)


def model_rows(name, shared, has_gcc, missed):
    tflm = load_tflm(shared)
    with tempfile.TemporaryDirectory() as temporary:
        folders, image = libraries(CASES[name], shared, Path(temporary))
        for core in TRACED_CORES:
            # The two forms differ only in the DSP kernels.
            for form in folders if ISA[core] == "dsp" else ["balanced"]:
                found = measure(folders[form], core, image, extremes=False)
                if found.cycles is None:
                    print(f"Skipped {name} on {core}: it needs qemu-system-arm.")
                    continue
                peer, gcc = tflm.get((name, core), {}).get("cycles"), ("", "")
                if (core, form) == ("cortex-m4", "speed"):
                    missed += [f"{name}: {bar}" for bar in misses(CASES[name], found, peer)]
                if has_gcc:
                    theirs = measure(folders[form], core, image, GCC, extremes=False)
                    gcc = gcc_excess(f"{name}, {form}, on {core}", found, theirs, missed)
                yield row(
                    name, core, form, found, f"{peer / found.cycles:.2f}x" if peer else "", gcc
                )


def frame_rows(has_gcc, missed):
    part, options = [targets.load("stm32f446")], BudgetOptions()
    for form in ("balanced", "speed"):
        converter = camera.Converter.generated("", Preprocessing.for_shape((96, 96, 3)), form)
        for frame in map(camera.Frame.parse, FRAMES):
            (found,), gcc = camera.budget(converter, frame, part, options), ("", "")
            if form == "speed" and found.cycles > MOST_FRAME_CYCLES:
                missed.append(f"{frame}: {MOST_FRAME_CYCLES:,} cycles")
            if has_gcc:
                (theirs,) = camera.budget(converter, frame, part, options, GCC)
                gcc = gcc_excess(f"{frame}, {form}", found, theirs, missed)
            yield row(str(frame), found.core, form, found, "", gcc)


def row(name, core, form, found, fewer, gcc):
    sizes = format_size(found.ram_bytes), format_size(found.flash_bytes)
    return name, core.removeprefix("cortex-"), form, format_count(found.cycles), fewer, *sizes, *gcc


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names):
    missed, has_gcc = [], bool(shutil.which(GCC))
    if not has_gcc:
        print(f"Skipped the comparison of compilers: it needs {GCC}.")
    rows = [] if names else list(frame_rows(has_gcc, missed))
    if shared := os.environ.get("OMNIFLEX_EDGE_SHARED"):
        for name in names or CASES:
            rows += model_rows(name, Path(shared), has_gcc, missed)
    else:
        print("Skipped the models: OMNIFLEX_EDGE_SHARED is not set.")
    figures = right("cycles", "fewer than TFLM", "RAM", "flash", "GCC cycles", "GCC instructions")
    title = "Emulated at zero wait states. Frames are converted to 96x96"
    print(to_terminal([Table(title, ("model", "core", "form", *figures), rows)]))
    for miss in missed:
        print(f"MISSED by {miss}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
