"""What the camera converter costs on one common kind of frame."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from omniflex_edge.ccode.library import INFO_FILE, LibraryInfo
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetRow, Cost, make_row
from omniflex_edge.cortexm.cores import CYCLE_CORES, ISA, Core
from omniflex_edge.cortexm.emulation import with_unicorn
from omniflex_edge.cortexm.emulation.cache import remembered
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.cortexm.toolchain import Compiler, find_compiler
from omniflex_edge.datasets import frames
from omniflex_edge.support.documents import Document
from omniflex_edge.support.errors import CheckFailedError

WIDTH, HEIGHT, FORMAT = 320, 240, "rgb565-be"
_MAX_INSTRUCTIONS = 10**9


class _Conversion(Document):
    KIND = "measurement of a converter"

    ram_bytes: int
    flash_bytes: int
    instructions: int
    cycles: dict[Core, int]


def budget(
    folder: Path, targets: Sequence[Target], options: BudgetOptions, cc: str | None = None
) -> list[BudgetRow]:
    """A row for each target, or none if the `c/` folder has no converter."""
    info, compiler = LibraryInfo.load(folder / INFO_FILE), find_compiler(cc)
    source = folder / f"camera/{info.name}_camera.c"
    if not source.exists():
        return []
    files = (source, source.with_suffix(".h"), folder / INFO_FILE)
    found = {
        core: remembered(
            _Conversion,
            files,
            (core, compiler.description),
            partial(_measure, source, info, core, compiler),
        )
        for core in dict.fromkeys(map(_built_for, targets))
    }
    rows = []
    for target in targets:
        run = found[_built_for(target)]
        cost = Cost(
            artifact=str(source.parent),
            engine="c",
            source="emulated",
            cycles=run.cycles.get(target.core),
            **run.model_dump(include={"ram_bytes", "flash_bytes", "instructions"}),
        )
        rows.append(make_row(cost, target, options))
    return rows


def _built_for(target: Target) -> Core:
    """The converter has no Helium code of its own, so QEMU is not needed."""
    return target.core if ISA[target.core] == "scalar" else "cortex-m4"


def _measure(
    source: Path, info: LibraryInfo, core: Core, compiler: Compiler, scratch: Path
) -> _Conversion:
    frame = np.random.default_rng(0).bytes(2 * WIDTH * HEIGHT)
    expected = frames.from_frame(frame, FORMAT, WIDTH, HEIGHT, 2 * WIDTH, info.preprocessing)
    # The harness runs a classifier. This one's "logits" are the converted image.
    format = f"{info.name.upper()}_FRAME_{FORMAT.upper().replace('-', '_')}"
    (scratch / "frame.h").write_text(
        f"#include <stdint.h>\n#define FRAME_WORKSPACE_BYTES 0\n"
        f"#define FRAME_CLASSES {-(-expected.size // 4)}\n"
    )
    (scratch / "frame.c").write_text(
        f'#include "{source.stem}.h"\n'
        "int frame_predict(const void *frame, void *unused, uint8_t *image) {\n"
        f"return {info.name}_from_frame(frame, {format}, {WIDTH}, {HEIGHT}, {2 * WIDTH}, image);\n"
        "}\n"
    )
    sources, include = [source, scratch / "frame.c"], [f"-I{source.parent.absolute()}"]
    firmware = build(sources, scratch / "frame.h", core, compiler, scratch, include)
    run = with_unicorn.run(firmware, frame, _MAX_INSTRUCTIONS, lambda _: None)
    if run.answer or not np.array(run.logits, "<i4").tobytes().startswith(expected.tobytes()):
        raise CheckFailedError(
            f"on {core}, the camera converter's image differs from training's. "
            "If its sources were edited, export again; if not, suspect the compiler"
        )
    assert run.trace
    return _Conversion(
        ram_bytes=run.stack_bytes + firmware.static_bytes,
        flash_bytes=firmware.flash_bytes,
        instructions=run.instructions,
        cycles={c: run.trace.cycles(c).total for c in CYCLE_CORES if ISA[c] == ISA[core]},
    )
