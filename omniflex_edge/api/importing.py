"""Someone else's model file as weights, and the options that describe such a file."""

import contextlib
import csv
import faulthandler
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike
from omniflex_edge.datasets import Dataset
from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.jobs import isolation
from omniflex_edge.models import backbones
from omniflex_edge.models.importers import keras_file, pixels
from omniflex_edge.models.importers.pixels import PixelRange
from omniflex_edge.models.importing import import_weights
from omniflex_edge.models.weights import Weights
from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.progress import log

_READING_SECONDS = 20
_MAX_NAMES_BYTES = 2**20
_NUMBER = r"[-+]?\d{1,9}(?:\.\d+)?"
_CLEARLY_BETTER = 0.2


def import_model(path: Path, pixel_range: PixelRange | None = None) -> Weights:
    """A `.keras`, `.h5` or int8 `.tflite` classifier, proved against the file's own runtime."""
    files.check_file(path, keras_file.MAX_FILE_BYTES)
    with path.open("rb") as stream:
        is_tflite = stream.read(8)[4:] == b"TFL3" or path.suffix.lower() == ".tflite"
    if is_tflite:
        from omniflex_edge.api.importing_tflite import import_tflite

        return isolation.call(f"Reading {path}", import_tflite, path, pixel_range)
    _check_hdf5(path)
    return isolation.call(f"Reading {path}", import_weights, path, pixel_range)


def check_backbone(choice: str | None) -> None:
    """Refuse a backbone's file if reading it would crash or hang this process."""
    if choice and (path := Path(backbones.split(choice)[0])).is_file():
        _check_hdf5(path)


def _check_hdf5(path: Path) -> None:
    try:
        isolation.call(f"Reading {path}", _try_reading, path)
    except UnavailableError as error:
        raise InputError(f"{path} is damaged: HDF5 crashed or hung while reading it") from error


def _try_reading(path: Path) -> None:
    # Only ending the process stops a loop within HDF5.
    faulthandler.dump_traceback_later(_READING_SECONDS, exit=True)
    with contextlib.suppress(UnavailableError):
        keras_file.read(path)


def parse_pixel_range(given: str | PixelRange) -> PixelRange:
    """From `0..255`, `-1,1`, `[0, 1]` or a pair of numbers."""
    ends: Sequence[str | float] = given
    if isinstance(given, str):
        text = given.replace("\N{MINUS SIGN}", "-").strip("[]() ")
        match = re.fullmatch(rf"({_NUMBER})\s*(?:\.\.|,|:|-|to|\s)\s*({_NUMBER})", text)
        ends = match.groups() if match else ()
    numbers = [float(end) for end in ends]
    if len(numbers) != 2 or numbers[0] == numbers[1] or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"{given!r} is not a pixel range: give the model's input for black and for white, "
            "such as 0..1, 0..255 or -1..1"
        )
    return numbers[0], numbers[1]


def read_class_names(given: PathLike | Sequence[str], count: int) -> tuple[str, ...]:
    """From a list, from `cat,dog`, or from a file with a name on each line."""
    if not isinstance(given, str | os.PathLike):
        names, source = [str(name) for name in given], "--class-names"
    elif isinstance(given, str) and "," in given and (len(given) > 255 or not Path(given).exists()):
        names, source = [given], "--class-names"
    else:
        names, source = _lines(Path(given)), str(given)
    if len(names) == 1:
        names = next(csv.reader(names[0].splitlines(), skipinitialspace=True), [])
    names = [name.strip() for name in names]
    if len(names) != count:
        raise InputError(f"{source} gives {len(names)} class names, but the model has {count}")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1 or not all(name and name.isprintable() for name in names):
        fault = f"the name {name!r} twice" if uses > 1 else "an empty or unprintable name"
        raise InputError(f"{source} gives {fault}")
    return tuple(names)


def _lines(path: Path) -> list[str]:
    try:
        text = files.read_bytes(path, _MAX_NAMES_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as that") from None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    # Teachable Machine and Coral put each class's number before its name.
    numbered = [re.fullmatch(rf"{n}[\s:,]+(.+)", line) for n, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def check_pixel_range(weights: Weights, dataset: Dataset) -> None:
    """Warn if an imported Keras model is far more accurate with another of the usual ranges."""
    if weights.spec.model != "imported" or weights.quantization or not is_labelled(dataset.train):
        return
    sample = dataset.train.shuffled(max(min(10**9 // (weights.spec.macs.total + 1), 200), 50))
    black, white = taken = pixels.range_of(weights.spec.graph)

    def accuracy(tried: PixelRange) -> float:
        images = (pixels.in_range(sample.floats(), tried) - black) / (white - black)
        return float(np.mean(weights.folded.logits(images).argmax(1) == sample.labels))

    scores = {taken: accuracy(taken)}
    if scores[taken] + _CLEARLY_BETTER > 1:
        return
    scores |= {tried: accuracy(tried) for tried in pixels.USUAL if tried != taken}
    best = max(scores, key=scores.__getitem__)
    if scores[best] >= scores[taken] + _CLEARLY_BETTER:
        log.warning(
            f"Warning: on {len(sample)} training images the model scores {scores[taken]:.0%} with "
            f"pixels from {pixels.text(taken)}, but {scores[best]:.0%} with {pixels.text(best)}. "
            f"Export it again with --pixel-range={pixels.text(best)}"
        )
