"""The `tflite` format: `model.tflite`, and `tflm/` beside it."""

from omniflex_edge.exporters.job import ExportJob, Written
from omniflex_edge.exporters.tflite import diagnosis, firmware, planning
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.store.manifest import TensorInfo, TflitePlan
from omniflex_edge.tflite import lower
from omniflex_edge.tflite.calibration import calibrate
from omniflex_edge.tflite.write import Grid

_DIAGNOSED_IMAGES = 4


def write(job: ExportJob) -> Written:
    spec, target = job.weights.spec, job.options.target
    calibration = calibrate(job.model, job.calibration.floats())
    chosen, reason = planning.choose(job, calibration)
    untiled = lower.build(job.model, calibration, chosen.bits)
    images = job.held_out[:_DIAGNOSED_IMAGES].floats()
    plan = TflitePlan(
        activations="int8" if chosen.bits == 8 else "int16",
        reason=reason,
        tiles=chosen.tiles,
        arena_bytes=chosen.arena_bytes,
        target=target.name if target else None,
        calibration_images=len(job.calibration),
        layer_errors=diagnosis.layer_errors(job.model, untiled, images),
    )
    path = job.folder / "model.tflite"
    path.write_bytes(chosen.content)
    firmware.write(job, chosen, job.folder / "tflm")
    return Written(
        paths=(path.name, "tflm"),
        precision=plan.activations,
        input=_tensor("image", (1, *spec.input_shape), lower.PIXELS),
        output=_tensor("probabilities", (1, spec.classes), lower.PROBABILITIES),
        session=TfliteSession(path),
        packages=("ai-edge-litert",),
        name=job.options.name,
        plan=plan,
    )


def _tensor(name: str, shape: tuple[int, ...], grid: Grid) -> TensorInfo:
    return TensorInfo(
        name=name, shape=shape, dtype="int8", scale=grid.scale, zero_point=grid.zero_point
    )
