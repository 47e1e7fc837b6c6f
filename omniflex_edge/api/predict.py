"""`predict`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omniflex_edge.api.options import PathLike, several
from omniflex_edge.datasets import tree
from omniflex_edge.evaluation import answers, inputs, objects, values
from omniflex_edge.evaluation.predictions import (
    Detections,
    PictureObjects,
    Prediction,
    Predictions,
    RawPredictions,
    SampleOutputs,
)
from omniflex_edge.graph import Floats
from omniflex_edge.graph.arrays import split
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks import Detect
from omniflex_edge.tasks.base import Samples, real
from omniflex_edge.tasks.detect.cells import above

_MAX_OUTPUT_VALUES, _MAX_MAP_VALUES = 2**24, 2**28


class _Given(NamedTuple):
    samples: Samples
    files: Sequence[str]
    places: Sequence[int | None]
    saved: Sequence[str | None]
    pictures: Sequence[tree.File] = ()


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
    save_boxes: PathLike | None = None,
    save_output: PathLike | None = None,
) -> Predictions | RawPredictions | Detections:
    """Run a bundle on pictures, folders or zip files of them, or `.npy` and `.npz` files.

    Pictures are prepared as in training. Arrays hold real values, as the model's file takes them.
    Without `format` it uses the bundle's C, TFLite, ONNX or SavedModel, in that order. With
    `frame_format` the files are raw camera frames. `save_input` is a PNG file, or a folder of
    them, for what the model saw. `save_boxes` is the same for the pictures with a detector's
    boxes drawn. `save_output` is an `.npy` or `.npz` file for the outputs.
    """
    opened = bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle))
    format, task = answers.choose_format(opened, format), opened.manifest.task
    if save_boxes and task.kind != "detect":
        raise InputError(f"--save-boxes needs a detector, and this model's task is {task.kind}")
    if task.kind != "raw" or threshold is not None:
        threshold = answers.choose_threshold(opened, threshold)
    layout = inputs.frame_layout(frame_format, frame_width, frame_height, frame_stride)
    paths = [Path(name) for name in several(images, repeats=True)]
    if not paths:
        raise InputError("name at least one picture")
    if not any(is_array := [path.suffix.lower() in values.SUFFIXES for path in paths]):
        given = _pictures(opened.manifest, paths, layout, save_input)
    elif all(is_array) and not (layout or save_input or save_boxes):
        given = _arrays(opened.manifest, paths)
    else:
        raise InputError("arrays cannot go with pictures, raw frames, --save-input or --save-boxes")

    ends = task.served_ends(opened.manifest.spec.graph)
    most = _MAX_MAP_VALUES if task.kind == "detect" else _MAX_OUTPUT_VALUES
    if (count := len(given.samples) * sum(e.size for e in ends.outputs)) > most:
        raise InputError(f"that gives {count:,} values, and the limit is {most:,}")
    found = answers.run(opened, format, given.samples)
    outputs = split(found, [end.sample for end in ends.outputs])
    if save_output:
        values.save(Path(save_output), ends, outputs, paths)
    if task.kind == "detect" and threshold is not None:
        listed = _objects(task, given, found, threshold, layout, save_boxes)
        return Detections(format=format, threshold=threshold, rows=listed)
    if threshold is not None:
        return Predictions(
            format=format,
            threshold=threshold,
            rows=_classes(opened.manifest.class_names, given, found, threshold),
        )
    rows = [
        SampleOutputs(file=file, sample=at, outputs=[y.tolist() for y in own], saved_input=saved)
        for file, at, saved, *own in zip(*given[1:4], *outputs, strict=True)
    ]
    return RawPredictions(format=format, output_names=[end.name for end in ends.outputs], rows=rows)


def _pictures(
    manifest: Manifest, paths: list[Path], layout: inputs.FrameLayout | None, place: PathLike | None
) -> _Given:
    if not (task := manifest.task).preprocessing:
        raise InputError(
            "this model is not known to take one picture: give its inputs as an .npy file, or "
            "export it with --pixel-range"
        )
    files, pixels = inputs.read(paths, task.preprocessing, layout)
    nothing = [None] * len(files)
    saved = inputs.shown(inputs.save(files, pixels, Path(place)), [Path(place)]) if place else None
    samples = task.from_pictures(real(pixels)) if task.kind == "raw" else pixels
    return _Given(samples, inputs.shown(files, paths), nothing, saved or nothing, files)


def _arrays(manifest: Manifest, paths: list[Path]) -> _Given:
    task = manifest.task
    parts = [
        values.read(path, task.ends)
        if task.kind == "raw"
        else values.as_images(path, manifest.spec, task.preprocessing)
        for path in paths
    ]
    files = [
        name for name, part in zip(inputs.shown(paths, paths), parts, strict=True) for _ in part
    ]
    places = [at for part in parts for at in range(len(part))]
    return _Given(np.concatenate(parts), files, places, [None] * len(files))


def _objects(
    task: Detect,
    given: _Given,
    found: Floats,
    threshold: float,
    layout: inputs.FrameLayout | None,
    place: PathLike | None,
) -> list[PictureObjects]:
    own_size = task.preprocessing.height, task.preprocessing.width
    sizes = [inputs.size_of(file, layout) for file in given.pictures] or [own_size] * len(found)
    rows = [
        objects.listed(task, above(own, threshold), size, file=file, sample=at, saved_input=saved)
        for file, at, saved, own, size in zip(*given[1:4], task.objects(found), sizes, strict=True)
    ]
    if not place:
        return rows
    pairs = zip(given.pictures, rows, strict=True)
    drawn = (objects.drawn(inputs.whole(file, layout), row.objects) for file, row in pairs)
    saved = inputs.shown(
        inputs.save(given.pictures, drawn, Path(place), "--save-boxes"), [Path(place)]
    )
    return [row.model_copy(update={"saved_boxes": s}) for row, s in zip(rows, saved, strict=True)]


def _classes(
    names: Sequence[str], given: _Given, found: Floats, threshold: float
) -> list[Prediction]:
    return [
        Prediction(
            file=file,
            sample=at,
            index=(best := int(probabilities.argmax())),
            label=names[best],
            probability=probabilities[best],
            probabilities=probabilities.tolist(),
            sure=float(probabilities[best]) >= threshold,
            saved_input=saved,
        )
        for file, at, saved, probabilities in zip(*given[1:4], found, strict=True)
    ]
