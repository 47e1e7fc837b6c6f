"""`predict`."""

from collections.abc import Iterable
from pathlib import Path

from omniflex_edge.api.options import PathLike, several
from omniflex_edge.evaluation import answers, inputs
from omniflex_edge.evaluation.predictions import Prediction, Predictions
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.support.errors import InputError


def predict(
    bundle: PathLike | Bundle,
    images: PathLike | Iterable[PathLike],
    *,
    format: Format | None = None,
    threshold: float | None = None,
    frame_format: str | None = None,
    frame_width: int | None = None,
    frame_height: int | None = None,
    frame_stride: int | None = None,
    save_input: PathLike | None = None,
) -> Predictions:
    """Classify picture files, or all those in folders and zip files, prepared as in training.

    Without `format` it uses the bundle's C, TFLite, ONNX or SavedModel, in that order. With
    `frame_format` the files are raw camera frames. `save_input` is a PNG file, or a folder of
    them, for what the model saw.
    """
    opened = bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle))
    format = answers.choose_format(opened, format)
    threshold = answers.choose_threshold(opened, threshold)
    layout = inputs.frame_layout(frame_format, frame_width, frame_height, frame_stride)
    paths = [Path(name) for name in several(images, repeats=True)]
    if not paths:
        raise InputError("name at least one picture")
    files, pixels = inputs.read(paths, opened.manifest.preprocessing, layout)
    saved = None
    if save_input:
        saved = inputs.shown(inputs.save(files, pixels, Path(save_input)), [Path(save_input)])
    found, rows = answers.classify(opened, format, pixels), []
    for number, (file, probabilities) in enumerate(
        zip(inputs.shown(files, paths), found, strict=True)
    ):
        best = int(probabilities.argmax())
        rows.append(
            Prediction(
                file=file,
                index=best,
                label=opened.manifest.class_names[best],
                probability=probabilities[best],
                probabilities=probabilities.tolist(),
                sure=float(probabilities[best]) >= threshold,
                saved_input=saved[number] if saved else None,
            )
        )
    return Predictions(format=format, threshold=threshold, rows=tuple(rows))
