"""The `tflite` format: `model.tflite`, and `tflm/` beside it."""

from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.exporters.tflite import firmware, planning
from omniflex_edge.exporters.tflite.errors import layer_errors
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.store.manifest import LayerError, TflitePlan

_DIAGNOSED_IMAGES = 4


def write(job: ExportJob) -> Written:
    target, imported = job.options.target, job.provenance.tflite
    errors: tuple[LayerError, ...] = ()
    if imported:
        chosen, reason = planning.as_it_is(job, imported), "the imported file as it is"
    else:
        calibration = TfliteCalibration.of(job.calibrated)
        chosen, reason = planning.choose(job, calibration)
        untiled = lower.build(calibration, chosen.bits, ends=planning.ends_of(job))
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
    session = open_tflite(path, job.model.task, reference=bool(imported))
    inputs, outputs = firmware.describe(chosen.content)
    if isinstance(session, TfliteClassifier):
        inputs[0] = inputs[0].model_copy(update={"name": "image"})
        outputs[0] = outputs[0].model_copy(update={"name": session.ends.meaning})
    return Written(
        paths=(path.name, "tflm"),
        precision=plan.activations,
        inputs=inputs,
        outputs=outputs,
        session=session,
        packages=("ai-edge-litert",),
        name=job.options.name,
        plan=plan,
        layer_errors=lambda: plan.layer_errors,
    )
