"""The `c` format: `c/`, an integer library with its build fragments and self-test."""

import math

from omniflex_edge.ccode.generate import write_library
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.store.manifest import TensorInfo

_GOLDEN_IMAGES = 4
_GOLDEN_BYTES = 8192  # the self-test has to fit in the board's flash, beside the library


def write(job: ExportJob) -> Written:
    spec, folder = job.weights.spec, job.folder / "c"
    quantized = quantize(job.model, job.calibration)
    golden = min(max(_GOLDEN_BYTES // math.prod(spec.input_shape), 1), _GOLDEN_IMAGES)
    write_library(
        quantized,
        folder,
        name=job.options.name,
        class_names=job.class_names,
        preprocessing=job.preprocessing,
        golden=job.test[:golden].pixels(),
    )
    return Written(
        paths=(folder.name,),
        precision="int8",
        input=TensorInfo(
            name="image", shape=spec.input_shape, dtype="uint8", scale=1 / 255, zero_point=0
        ),
        output=TensorInfo(
            name="logits",
            shape=(spec.classes,),
            dtype="int32",
            scale=quantized.logit_scale,
            zero_point=0,
        ),
        session=CSession(folder),
        packages=("ziglang",),
        name=job.options.name,
    )
