"""The `c` format: `c/`, an integer library with its build fragments and self-test."""

import tempfile
from pathlib import Path
from typing import cast

from omniflex_edge.backends.c import diagnosis
from omniflex_edge.backends.c.program import Program
from omniflex_edge.backends.c.prune import prune
from omniflex_edge.backends.c.quantizer import Quantizer
from omniflex_edge.cortexm.board import runner
from omniflex_edge.cortexm.emulation import firmware
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.exporters import licences
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.quantize.calibration import sample_count
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.manifest import LayerError, TensorInfo
from omniflex_edge.support.files import write_bytes, write_text
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.base import Call, real
from omniflex_edge.tasks.model import Model

_TRACED_ONE_IN = 8  # of as many samples as calibration takes
_GOLDEN_IMAGES = 4
_GOLDEN_BYTES = 8192  # the self-test has to fit in the board's flash, beside the library


def write(job: ExportJob) -> Written:
    model, folder, name = job.model, job.folder / "c", job.options.name
    kept = job.kept.artifact_path("c") if job.kept else None
    quantizer = (
        None
        if kept
        else Quantizer(
            model.folded if model.folded.quantization else job.calibrated, model.task.INTERFACE
        )
    )
    program = prune(quantizer.program) if quantizer else Library.load(cast(Path, kept)).program
    golden = min(max(_GOLDEN_BYTES // program.graph.input_bytes, 1), _GOLDEN_IMAGES)
    write_library(
        Library(program, LibraryInfo.of(model, name, job.options.optimize)),
        folder,
        program.encode(real(job.samples[:golden])),
    )
    if job.kept:
        _restore(job.kept, job)
    for file, text in licences.files(model.origin).items():
        write_text(folder / file, text)
    runner.write(folder, name, model.digest, model.task.CALL)
    inputs, outputs = _describe(model, program)
    return Written(
        paths=(folder.name,),
        precision="int8",
        inputs=inputs,
        outputs=outputs,
        session=CSession(folder, warn=not kept),
        packages=("ziglang",),
        name=name,
        layer_errors=lambda: _layer_errors(quantizer, job) if quantizer else (),
        flash_bytes=_flash_bytes(folder, name, model.task.CALL),
        optimize=job.options.optimize,
    )


def _describe(model: Model, program: Program) -> tuple[list[TensorInfo], list[TensorInfo]]:
    graph, ends = program.graph, model.ends
    inputs, outputs = (
        [
            TensorInfo(
                name=end.name,
                shape=end.sample,
                dtype=dtype,
                scale=held.scale,
                zero_point=held.zero_point,
            )
            for end, held in zip(*pair, strict=True)
        ]
        for dtype, *pair in (
            (graph.input_type, ends.inputs, program.inputs),
            (graph.output_type, ends.outputs, program.outputs),
        )
    )
    if graph.input_type == "uint8" and (prepared := model.task.preprocessing):
        inputs[0] = inputs[0].model_copy(
            update={"scale": prepared.scale, "zero_point": prepared.zero_point}
        )
    if model.task.kind == "classify":
        outputs[0] = outputs[0].model_copy(update={"name": "logits"})
    return inputs, outputs


def _layer_errors(quantizer: Quantizer, job: ExportJob) -> tuple[LayerError, ...]:
    found = diagnosis.layer_errors(
        quantizer, job.test[: sample_count(job.model.folded.graph) // _TRACED_ONE_IN].floats()
    )
    return tuple(
        LayerError(layer=name, dtype=dtype, error=round(error, 2)) for name, dtype, error in found
    )


def _restore(kept: Bundle, job: ExportJob) -> None:
    """Put the earlier library's files back, byte for byte. Under new options, its integers stay.

    The self-test's inputs follow this export's options.
    """
    earlier = kept.manifest.artifacts["c"]
    is_same = (earlier.name, earlier.optimize or "balanced") == (
        job.options.name,
        job.options.optimize,
    )
    what = "C library" if is_same else "integers of the C library"
    log.info(f"Keeping the {what} in {kept.path}; --requantize would calibrate it again.")
    for name in earlier.files if is_same else ():
        if name.split("/")[0] == earlier.path and not name.startswith(f"{earlier.path}/selftest/"):
            write_bytes(job.folder / name, (kept.path / name).read_bytes())


def _flash_bytes(folder: Path, name: str, call: Call) -> int:
    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as scratch:
        source, header = folder / f"{name}.c", folder / f"{name}.h"
        built = firmware.build(
            [source], header, "cortex-m4", find_compiler(None), Path(scratch), call=call
        )
    return built.flash_bytes
