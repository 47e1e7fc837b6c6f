"""Someone else's model file as weights, and the option that describes its input."""

import contextlib
import faulthandler
import math
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.importers.keras import file as keras_file
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.source import Source
from omniflex_edge.jobs import isolation
from omniflex_edge.models import backbones
from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.tflite import c_array

_READING_SECONDS = 20
_NUMBER = r"[-+]?\d{1,9}(?:\.\d+)?"

Numbers = str | float | Sequence[float]


def read_model(path: Path) -> Source:
    """A `.keras`, `.h5`, `.tflite` or `.onnx` file, proved against its own runtime."""
    files.check_file(path, keras_file.MAX_FILE_BYTES)
    with path.open("rb") as stream:
        is_tflite = stream.read(8)[4:] == b"TFL3"
    format = "onnx" if path.suffix.lower() == ".onnx" else "keras"
    if is_tflite or path.suffix.lower() in (".tflite", *c_array.SUFFIXES):
        format = "tflite"
    if format == "keras":
        _check_hdf5(path)
    return isolation.call(f"Reading {path}", _read, format, path)


def _read(format: str, path: Path) -> Source:
    return pkgutil.resolve_name(f"omniflex_edge.importers.{format}.importer:read")(path)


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


def normalized_range(mean: Numbers | None, std: Numbers | None) -> PixelRange:
    """What torchvision's `Normalize` makes of black and of white."""
    if mean is None or std is None:
        raise InputError("--mean and --std go together")
    centres, spreads = _numbers("--mean", mean), _numbers("--std", std)
    if len({len(centres), len(spreads)} - {1}) > 1 or not all(spreads > 0):
        raise InputError("--mean and --std need as many numbers, and each --std must be above 0")
    if np.abs(centres).max() > 1:
        raise InputError(
            "--mean and --std are of pixels from 0 to 1, as in torchvision: divide them by 255"
        )
    black, white = (((level - centres) / spreads).tolist() for level in (0, 1))
    is_uniform = len(set(black)) == len(set(white)) == 1
    return (black[0], white[0]) if is_uniform else (tuple(black), tuple(white))


def _numbers(flag: str, given: Numbers) -> np.ndarray:
    try:
        found = np.array(
            re.split(r"[,;\s]+", given.strip("[]() ")) if isinstance(given, str) else given,
            float,
            ndmin=1,
        )
    except ValueError:
        found = np.zeros(0)
    if len(found) not in (1, 3) or not np.isfinite(found).all():
        raise InputError(
            f"{flag} takes one number or three, such as 0.485,0.456,0.406, not {given!r}"
        )
    return found
