"""A model file whose ends stay as they are, and the inputs that it is exported on."""

from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike, RunOptions
from omniflex_edge.api.sources import ModelSource, any_pictures
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.evaluation import values
from omniflex_edge.exporters.images import Inputs
from omniflex_edge.graph import Graph, Quantization
from omniflex_edge.graph.arrays import split
from omniflex_edge.importers import pixels
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.source import Source
from omniflex_edge.models.origin import ImportedFile
from omniflex_edge.quantize.calibration import sample_count
from omniflex_edge.runtimes.flat import Flat
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks import Raw
from omniflex_edge.tasks.model import Model

_MARGIN = 1.1
"""For inputs a little beyond the calibration's."""
_MADE_UP = 24


def import_raw(
    path: Path,
    file: Source,
    pixel_range: PixelRange | None,
    calibration: PathLike | None,
    dataset: PathLike | None,
    options: RunOptions,
    earlier: Manifest | None,
) -> tuple[ModelSource, Inputs]:
    network, ends, held = file.network, file.ends, file.network.quantization
    origin = ImportedFile.of(path, file, network.graph)
    given = (
        None if calibration is None else values.read(Path(calibration), ends, enough(network.graph))
    )
    kept = (
        earlier.task if earlier and getattr(earlier.spec, "sha256", "") == origin.sha256 else None
    )
    shape = pixels.picture_shape(ends.inputs[0], network.graph)
    is_picture = len(ends.inputs) == 1 and pixels.could_be_picture(shape)
    if (pixel_range or dataset is not None) and not is_picture:
        raise InputError(f"{path} does not take one picture: give its inputs with --calibration")
    chosen = pixel_range or (kept.pixel_range if isinstance(kept, Raw) else None)
    if is_picture and not chosen:
        seen = (
            None
            if given is None or shape[2] != 3
            else Quantization.covering(float(given.min()), float(given.max()))
        )
        chosen = pixels.range_around(seen, shape) if seen and not held else file.pixel_range
        if chosen:
            log.info(f"Taking its input for a picture, with {pixels.flags(chosen)}.")
        elif dataset is not None:
            raise pixels.unknown_range(path)
    if held:
        ranges = [held[name].span for name in network.graph.inputs]
    elif chosen:
        ranges = [(np.min(np.hstack(chosen)), np.max(np.hstack(chosen)))]
    else:
        parts = split(
            np.zeros((1, sum(e.size for e in ends.inputs))) if given is None else given,
            network.graph.inputs.values(),
        )
        ranges = [
            (_MARGIN * min(x.min(), 0), _MARGIN * max(x.max(), 0) if x.any() else 1) for x in parts
        ]
    crop = bool(options.get("crop") or (kept and kept.preprocessing and kept.preprocessing.crop))
    prepared = Preprocessing.for_shape(shape, crop) if chosen else None
    task = Raw(
        ends=ends,
        input_ranges=ranges,
        pixel_range=chosen and pixels.checked(chosen, shape),
        preprocessing=prepared,
    )
    oracle = Flat(file.oracle, ends) if file.oracle and not file.tflite else None
    source = ModelSource(
        path, Model.imported(network, task, origin), tflite=file.tflite, oracle=oracle
    )
    return source, Inputs.of(given) if given is not None else raw_inputs(
        source, None, dataset, options
    )


def raw_inputs(
    source: ModelSource, calibration: PathLike | None, dataset: PathLike | None, options: RunOptions
) -> Inputs:
    """Without either, they are made up."""
    model, task = source.model, source.model.task
    assert isinstance(task, Raw)
    count = enough(model.network.graph)
    if calibration is not None:
        return Inputs.of(values.read(Path(calibration), task.ends, count))
    if dataset is None:
        if not source.bundle or model.network.quantization:
            log.info("With no --calibration, the export is checked on made-up inputs.")
        return Inputs.of(task.made_up(model.network, _MADE_UP))
    if not task.preprocessing:
        raise InputError(
            f"{source.path} does not take one picture: give its inputs with --calibration"
        )
    return Inputs.of(
        task.from_pictures(
            any_pictures(dataset, task.preprocessing, count, options) / np.float32(255)
        )
    )


def enough(graph: Graph) -> int:
    """To calibrate on, and to check on others."""
    return 2 * sample_count(graph)
