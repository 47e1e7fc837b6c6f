"""What the camera converter costs on one kind of frame."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetRow, Cost, make_row
from omniflex_edge.cortexm.cores import ISA, TRACED_CORES, Core
from omniflex_edge.cortexm.emulation import with_unicorn
from omniflex_edge.cortexm.emulation.cache import remembered
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.cortexm.toolchain import Compiler, find_compiler
from omniflex_edge.datasets import frames
from omniflex_edge.datasets.base import Preprocessing
from omniflex_edge.firmware import camera
from omniflex_edge.firmware.library import Library
from omniflex_edge.support.documents import Document
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.files import read_bytes, write_text
from omniflex_edge.support.units import format_size
from omniflex_edge.tasks.base import PixelMap

_MAX_INSTRUCTIONS = 4 * 10**9
_MAX_FRAME_BYTES = 2**24  # the room for an image in firmware.ld
_MAX_SOURCE_BYTES = 2**22


class Frame(NamedTuple):
    width: int = 320
    height: int = 240
    format: str = "rgb565-be"

    @classmethod
    def parse(cls, text: str) -> "Frame":
        match = re.fullmatch(r"([0-9]{1,9}) *[x×] *([0-9]{1,9}) *: *(\S+)", text.strip().lower())
        if not match or (format := match[3].replace("_", "-")) not in frames.FORMATS:
            raise InputError(
                f"{text!r} is not a frame: give its width, height and format, like "
                f"320x240:rgb565-le. The formats are {', '.join(frames.FORMATS)}"
            )
        frame = cls(int(match[1]), int(match[2]), format)
        if not 0 < frame.size <= _MAX_FRAME_BYTES or max(frame[:2]) > frames.MAX_FRAME_SIDE:
            raise InputError(
                f"the frame {frame} is outside the limits: 1 to {frames.MAX_FRAME_SIDE:,} pixels "
                f"a side, and {format_size(_MAX_FRAME_BYTES)} in all"
            )
        return frame

    @property
    def row_bytes(self) -> int:
        return frames.row_bytes(self.format, self.width)

    @property
    def size(self) -> int:
        return self.height * self.row_bytes

    def __str__(self) -> str:
        return f"{self.width}x{self.height}:{self.format}"


@dataclass(frozen=True)
class Converter:
    artifact: str
    name: str
    preprocessing: Preprocessing
    files: dict[str, str]
    """Its source and header, by path from `c/`."""
    pixel_map: PixelMap | None = None

    @classmethod
    def of_library(cls, folder: Path) -> "Converter | None":
        """The one in a `c/` folder, if that has one."""
        library = Library.load(folder)
        info, task = library.info, library.info.task
        names = [f"camera/{info.name}_camera.{suffix}" for suffix in "ch"]
        if not task.preprocessing or not (folder / names[0]).exists():
            return None
        files = {
            n: read_bytes(folder / n, _MAX_SOURCE_BYTES).decode(errors="replace") for n in names
        }
        return cls(
            str(folder / "camera"),
            info.name,
            task.preprocessing,
            files,
            task.pixel_map(library.program),
        )

    @classmethod
    def generated(
        cls, artifact: str, preprocessing: Preprocessing, optimize: Optimize = "balanced"
    ) -> "Converter":
        """The one that `export` would write."""
        if not (files := camera.sources("model", preprocessing, None, optimize)):
            raise InputError(f"--frame needs gray or RGB pictures, and {artifact} has neither")
        return cls(artifact, "model", preprocessing, files)


class _Conversion(Document):
    KIND = "measurement of a converter"

    own_ram_bytes: int
    """Its stack and statics."""
    flash_bytes: int
    instructions: int
    cycles: dict[Core, int]


def budget(
    converter: Converter,
    frame: Frame,
    targets: Sequence[Target],
    options: BudgetOptions,
    cc: str | None = None,
) -> list[BudgetRow]:
    """A row for each target. Its RAM is enough to take the frame row by row."""
    compiler = find_compiler(cc)
    found = {
        core: remembered(
            _Conversion,
            (),
            (converter.files, converter.preprocessing, frame, core, compiler.description),
            partial(_measure, converter, frame, core, compiler),
        )
        for core in dict.fromkeys(map(_built_for, targets))
    }
    note = (
        f"the converter's RAM holds one row of a {frame} frame: "
        f"a whole frame takes {format_size(frame.size)} more"
    )
    rows, buffers = [], camera.state_bytes(converter.preprocessing) + frame.row_bytes
    for target in targets:
        run = found[_built_for(target)]
        cost = Cost(
            artifact=converter.artifact,
            engine="c",
            source="emulated",
            ram_bytes=run.own_ram_bytes + buffers,
            flash_bytes=run.flash_bytes,
            instructions=run.instructions,
            cycles=run.cycles.get(target.core),
        )
        row = make_row(cost, target, options)
        rows.append(row.model_copy(update={"frame": str(frame), "notes": (note,)}))
    return rows


def _built_for(target: Target) -> Core:
    """The converter has no Helium code of its own, so QEMU is not needed."""
    return target.core if ISA[target.core] == "scalar" else "cortex-m4"


def _measure(
    converter: Converter, frame: Frame, core: Core, compiler: Compiler, scratch: Path
) -> _Conversion:
    name, prefix, shape = converter.name, converter.name.upper(), converter.preprocessing.shape
    (width, height, format), noise = frame, np.random.default_rng(0).bytes(frame.size)
    expected = frames.from_frame(noise, format, width, height, None, converter.preprocessing)
    expected = converter.pixel_map.apply(expected) if converter.pixel_map else expected
    sides = zip(("HEIGHT", "WIDTH", "CHANNELS"), shape, strict=True)
    macro = f"{prefix}_FRAME_{format.upper().replace('-', '_')}"
    files = {f"c/{file}": text for file, text in converter.files.items()} | {
        f"c/{name}.h": "#include <stdint.h>\n"
        + "".join(f"#define {prefix}_INPUT_{side} {length}\n" for side, length in sides),
        # The harness runs a classifier. This one's "outputs" are the converted image.
        "frame.h": "#include <stdint.h>\n#define FRAME_WORKSPACE_BYTES 0\n"
        f"#define FRAME_CLASSES {math.ceil(expected.size / 4)}\n"
        "int frame_predict(const void *, void *, void *);\n",
        "frame.c": f'#include "c/camera/{name}_camera.h"\n'
        "int frame_predict(const void *frame, void *unused, void *image) {\n"
        f"return {name}_from_frame(frame, {macro}, {width}, {height}, {frame.row_bytes}, image);\n"
        "}\n",
    }
    for file, text in files.items():
        write_text(scratch / file, text)
    sources = [scratch / f"c/camera/{name}_camera.c", scratch / "frame.c"]
    firmware = build(sources, scratch / "frame.h", core, compiler, scratch)
    run = with_unicorn.run(firmware, noise, _MAX_INSTRUCTIONS, lambda _: None)
    if run.answer or not np.array(run.outputs, "<i4").tobytes().startswith(expected.tobytes()):
        raise CheckFailedError(
            f"on {core}, the camera converter's image differs from training's. "
            "If its sources were edited, export again; if not, suspect the compiler"
        )
    return _Conversion(
        own_ram_bytes=run.stack_bytes + firmware.static_bytes,
        flash_bytes=firmware.flash_bytes,
        instructions=run.instructions,
        cycles={
            c: run.trace.cycles(c).total
            for c in TRACED_CORES
            if (ISA[c] == "scalar") == (ISA[core] == "scalar")
        },
    )
