"""Running one format of a bundle on images, in a process of its own."""

from dataclasses import dataclass

import numpy as np

from omniflex_edge.datasets import Split
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.jobs import isolation
from omniflex_edge.models.weights import Floats
from omniflex_edge.runtimes.base import Session
from omniflex_edge.runtimes.flat import FlatSession
from omniflex_edge.runtimes.loading import Loadable, open_tflite
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import FORMATS, Format
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.base import Samples
from omniflex_edge.tasks.classify import empty

_BATCH = 32


@dataclass(frozen=True)
class Examined:
    """All that an evaluation asks of the runtime. Probabilities have a row for each image."""

    runtime: str
    probabilities: Floats
    unknown: Floats
    empty_frames: tuple[empty.EmptyFrames, ...]


def choose_format(bundle: Bundle, format: Format | None) -> Format:
    """The format that was asked for, or else the one that is nearest to a microcontroller."""
    held = bundle.manifest.artifacts
    if format == "tflite" and "tflite" not in held and "tflite-float32" in held:
        format = "tflite-float32"
    format = format or next((name for name in FORMATS if name in held), "c")
    bundle.artifact_path(format)
    return format


def choose_threshold(bundle: Bundle, threshold: float | None) -> float:
    if threshold is None:
        task = bundle.manifest.task
        return task.threshold if task.kind == "detect" else Classify.required(task).doubt.threshold
    if not 0 <= threshold <= 1:
        raise InputError(
            f"--threshold is a probability from 0 to 1, such as 0.8, not {threshold:g}"
        )
    return threshold


def run(bundle: Bundle, format: Format, samples: Samples) -> Floats:
    """A classifier's probabilities, or any other model's outputs end to end."""
    return run_named(bundle, format, samples)[1]


def run_named(bundle: Bundle, format: Format, samples: Samples) -> tuple[str, Floats]:
    """The same after the name of the runtime."""
    return isolation.call(f"The {format} runtime", _run, bundle, format, samples)


def examine(
    bundle: Bundle, format: Format, images: Split, unknown: Pixels, threshold: float
) -> Examined:
    arguments = bundle, format, images, unknown, threshold
    return isolation.call(f"The {format} runtime", _examine, *arguments)


def _open(bundle: Bundle, format: Format) -> Session:
    """A session that gives a format's answers without running any program that the bundle holds.

    C runs as its bit-exact NumPy reference, and TensorFlow's formats are built from the weights.
    """
    path, task = bundle.artifact_path(format), bundle.manifest.task
    match format:
        case "c":
            from omniflex_edge.runtimes.c import ReferenceSession

            return ReferenceSession(path)
        case "tflite" | "tflite-float32":
            return open_tflite(path, task)
        case "onnx":
            session = Loadable("onnxruntime", path).open()
            return FlatSession(session, task.ends) if task.kind != "classify" else session
        case "savedmodel" | "keras":
            return Loadable("keras", bundle.path).open()


def _run(bundle: Bundle, format: Format, samples: Samples) -> tuple[str, Floats]:
    session, full_scale = _open(bundle, format), 255 if samples.dtype == np.uint8 else 1
    return f"{session.info.name} {session.info.version}", _outputs(session, samples, full_scale)


def _examine(
    bundle: Bundle, format: Format, images: Split, unknown: Pixels, threshold: float
) -> Examined:
    session = _open(bundle, format)
    found = _outputs(session, images.raw, images.full_scale)
    return Examined(
        runtime=f"{session.info.name} {session.info.version}",
        probabilities=found,
        unknown=_outputs(session, unknown) if len(unknown) else found[:0],
        empty_frames=empty.measure(session.predict, bundle.manifest.spec.input_shape, threshold),
    )


def _outputs(session: Session, raw: Pixels, full_scale: int = 255) -> Floats:
    parts = []
    with bar("Running", len(raw), "sample") as progress:
        for start in range(0, len(raw), _BATCH):
            parts.append(session.predict(raw[start : start + _BATCH] / np.float32(full_scale)))
            progress.update(len(parts[-1]))
    return np.concatenate(parts)
