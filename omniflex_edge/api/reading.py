"""Someone else's model file as weights, and the option that describes its input."""

import contextlib
import faulthandler
import math
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path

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


def read_model(path: Path) -> Source:
    """A `.keras`, `.h5` or `.tflite` file, proved against its own runtime."""
    files.check_file(path, keras_file.MAX_FILE_BYTES)
    with path.open("rb") as stream:
        is_tflite = stream.read(8)[4:] == b"TFL3"
    format = (
        "tflite" if is_tflite or path.suffix.lower() in (".tflite", *c_array.SUFFIXES) else "keras"
    )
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
