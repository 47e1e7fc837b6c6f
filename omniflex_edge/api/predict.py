"""`predict`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike, several
from omniflex_edge.datasets import pictures
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.evaluation.predictions import Prediction, Predictions
from omniflex_edge.jobs import isolation
from omniflex_edge.models.weights import Floats
from omniflex_edge.runtimes.loading import open_for_answers
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.manifest import Format
from omniflex_edge.support.errors import InputError

_PREFERENCE: tuple[Format, ...] = ("c", "tflite", "tflite-float32", "onnx", "savedmodel")


def predict(
    bundle: PathLike | Bundle,
    images: PathLike | Iterable[PathLike],
    *,
    format: Format | None = None,
) -> Predictions:
    """Classify picture files, prepared as in training.

    Without `format` it uses the bundle's C, TFLite, ONNX or SavedModel, in that order.
    """
    opened = bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle))
    held, names = opened.manifest.artifacts, opened.manifest.class_names
    if format == "tflite" and "tflite" not in held and "tflite-float32" in held:
        format = "tflite-float32"
    format = format or next((name for name in _PREFERENCE if name in held), "c")
    opened.artifact_path(format)
    files = [Path(name) for name in several(images, repeats=True)]
    if not files:
        raise InputError("name at least one picture")
    pixels = pictures.read_all(files, opened.manifest.preprocessing)
    found = isolation.call(f"The {format} runtime", _probabilities, opened, format, pixels)
    rows = []
    for file, probabilities in zip(files, found, strict=True):
        best = int(probabilities.argmax())
        rows.append(
            Prediction(
                file=str(file),
                index=best,
                label=names[best],
                probability=probabilities[best],
                probabilities=probabilities.tolist(),
            )
        )
    return Predictions(format=format, rows=tuple(rows))


def _probabilities(bundle: Bundle, format: Format, pixels: Pixels) -> Floats:
    session = open_for_answers(bundle, format)
    starts = range(0, len(pixels), 256)
    return np.concatenate([session.predict(pixels[i : i + 256] / np.float32(255)) for i in starts])
