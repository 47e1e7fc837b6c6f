"""The `c` format: `c/`, an integer library with its build fragments and self-test."""

import math
import tempfile
from pathlib import Path

from omniflex_edge.ccode import diagnosis
from omniflex_edge.ccode.generate import write_library
from omniflex_edge.ccode.library import Library
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.cortexm.board import runner
from omniflex_edge.cortexm.emulation import firmware
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.exporters import licences
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.manifest import LayerError, TensorInfo
from omniflex_edge.support.files import write_bytes, write_text
from omniflex_edge.support.progress import log

_TRACED_IMAGES = 32
_GOLDEN_IMAGES = 4
_GOLDEN_BYTES = 8192  # the self-test has to fit in the board's flash, beside the library


def write(job: ExportJob) -> Written:
    spec, folder = job.weights.spec, job.folder / "c"
    kept = job.kept.artifact_path("c") if job.kept else None
    if kept:
        quantized = Library.load(kept).model
    else:
        quantized = quantize(job.weights, None if job.weights.quantization else job.calibrated)
    golden = min(max(_GOLDEN_BYTES // math.prod(spec.input_shape), 1), _GOLDEN_IMAGES)
    write_library(
        quantized,
        folder,
        name=job.options.name,
        class_names=job.class_names,
        preprocessing=job.preprocessing,
        golden=job.samples[:golden],
        weights_digest=job.weights.digest,
        doubt=job.provenance.doubt,
    )
    if job.kept:
        _restore(job.kept, job)
    for name, text in licences.files(spec).items():
        write_text(folder / name, text)
    runner.write(folder, job.options.name, job.weights.digest)
    return Written(
        paths=(folder.name,),
        precision="int8",
        input=TensorInfo(
            name="image",
            shape=spec.input_shape,
            dtype="uint8",
            scale=job.preprocessing.scale,
            zero_point=job.preprocessing.zero_point,
        ),
        output=TensorInfo(
            name="logits",
            shape=(spec.classes,),
            dtype="int32",
            scale=quantized.logit_scale,
            zero_point=0,
        ),
        session=CSession(folder, warn=not kept),
        packages=("ziglang",),
        name=job.options.name,
        layer_errors=lambda: () if kept or job.weights.quantization else _layer_errors(job),
        flash_bytes=_flash_bytes(folder, job.options.name),
    )


def _layer_errors(job: ExportJob) -> tuple[LayerError, ...]:
    found = diagnosis.layer_errors(job.weights, job.calibrated, job.test[:_TRACED_IMAGES].pixels())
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
