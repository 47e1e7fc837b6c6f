"""The `tflite` format: `model.tflite`, and `tflm/` beside it."""

from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.exporters.tflite import firmware, planning
from omniflex_edge.exporters.tflite.errors import layer_errors
from omniflex_edge.runtimes.ends import End
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.store.manifest import LayerError, TensorInfo, TflitePlan

_DIAGNOSED_IMAGES = 4


def write(job: ExportJob) -> Written:
    target, imported = job.options.target, job.provenance.tflite
    errors: tuple[LayerError, ...] = ()
    if imported:
        chosen, reason = planning.as_it_is(job, imported), "the imported file as it is"
    else:
        calibration = TfliteCalibration.of(job.calibrated)
        chosen, reason = planning.choose(job, calibration)
        untiled = lower.build(calibration, chosen.bits)
        images = job.held_out[:_DIAGNOSED_IMAGES].floats()
        errors = layer_errors(calibration, untiled, images)
    plan = TflitePlan(
        activations="int8" if chosen.bits == 8 else "int16",
        reason=reason,
        tiles=chosen.tiles,
        arena_bytes=chosen.arena_bytes,
        target=target.name if target else None,
        calibration_images=0 if imported else len(job.calibration),
        layer_errors=errors,
    )
    path = job.folder / "model.tflite"
    path.write_bytes(chosen.content)
    firmware.write(job, chosen, job.folder / "tflm")
    # An import is judged by LiteRT's usual kernels, so here the plain ones run, as on a device.
    session = TfliteClassifier(path, reference=bool(imported))
    return Written(
        paths=(path.name, "tflm"),
        precision=plan.activations,
        input=_describe("image", session.ends.input),
        output=_describe(session.ends.meaning, session.ends.output),
        session=session,
        packages=("ai-edge-litert",),
        name=job.options.name,
        plan=plan,
        layer_errors=lambda: plan.layer_errors,
    )


def _describe(name: str, tensor: End) -> TensorInfo:
    info = TensorInfo(name=name, shape=tensor.shape, dtype=tensor.dtype)
    if tensor.dtype == "float32":
        return info
    return info.model_copy(update={"scale": tensor.scale, "zero_point": tensor.zero_point})
