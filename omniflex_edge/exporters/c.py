"""The `c` format: `c/`, an integer library with its build fragments and self-test."""

import tempfile
from pathlib import Path
from typing import cast

from omniflex_edge.backends.c import diagnosis
from omniflex_edge.backends.c.prune import prune
from omniflex_edge.backends.c.quantizer import Quantizer
from omniflex_edge.cortexm.board import runner
from omniflex_edge.cortexm.emulation import firmware
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.exporters import licences
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.manifest import LayerError, TensorInfo
from omniflex_edge.support.files import write_bytes, write_text
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.base import real

_TRACED_IMAGES = 32
_GOLDEN_IMAGES = 4
_GOLDEN_BYTES = 8192  # the self-test has to fit in the board's flash, beside the library


def write(job: ExportJob) -> Written:
    model, folder, name = job.model, job.folder / "c", job.options.name
    kept = job.kept.artifact_path("c") if job.kept else None
    quantizer = (
        None if kept else Quantizer(model.folded if model.folded.quantization else job.calibrated)
    )
    program = prune(quantizer.program) if quantizer else Library.load(cast(Path, kept)).program
    golden = min(max(_GOLDEN_BYTES // program.graph.input_bytes, 1), _GOLDEN_IMAGES)
    write_library(
        Library(program, LibraryInfo.of(model, name)),
        folder,
        program.encode(real(job.samples[:golden])),
    )
    if job.kept:
        _restore(job.kept, job)
    for file, text in licences.files(model.origin).items():
        write_text(folder / file, text)
    runner.write(folder, name, model.digest)
    prepared, (logits,) = model.task.preprocessing, program.outputs
    return Written(
        paths=(folder.name,),
        precision="int8",
        input=TensorInfo(
            name="image",
            shape=model.origin.input_shape,
            dtype="uint8",
            scale=prepared.scale,
            zero_point=prepared.zero_point,
        ),
        output=TensorInfo(
            name="logits",
            shape=program.graph.output_sizes,
            dtype="int32",
            scale=logits.scale,
            zero_point=0,
        ),
        session=CSession(folder, warn=not kept),
        packages=("ziglang",),
        name=name,
        layer_errors=lambda: _layer_errors(quantizer, job) if quantizer else (),
        flash_bytes=_flash_bytes(folder, name),
    )


def _layer_errors(quantizer: Quantizer, job: ExportJob) -> tuple[LayerError, ...]:
    found = diagnosis.layer_errors(quantizer, job.test[:_TRACED_IMAGES].floats())
    return tuple(
        LayerError(layer=name, dtype=dtype, error=round(error, 2)) for name, dtype, error in found
    )


def _restore(kept: Bundle, job: ExportJob) -> None:
    """Put the earlier library's files back, byte for byte. Under a new name, its integers stay.

    The self-test's inputs follow this export's options.
    """
    earlier = kept.manifest.artifacts["c"]
    same_name = earlier.name == job.options.name
    what = "C library" if same_name else "integers of the C library"
    log.info(f"Keeping the {what} in {kept.path}; --requantize would calibrate it again.")
    for name in earlier.files if same_name else ():
        if name.split("/")[0] == earlier.path and not name.startswith(f"{earlier.path}/selftest/"):
            write_bytes(job.folder / name, (kept.path / name).read_bytes())


def _flash_bytes(folder: Path, name: str) -> int:
    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as scratch:
        source, header = folder / f"{name}.c", folder / f"{name}.h"
        built = firmware.build([source], header, "cortex-m4", find_compiler(None), Path(scratch))
    return built.flash_bytes
