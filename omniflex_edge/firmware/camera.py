"""`c/camera/`: the converter from a camera's frames to the model's input, and its self-test."""

import zlib
from typing import NamedTuple

import numpy as np

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.backends.c.text import templates
from omniflex_edge.datasets import frames
from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.tasks.base import PixelMap

_TEMPLATES = templates("omniflex_edge.firmware")
_FILES = ("camera.c", "camera.h", "camera_selftest.c", "camera_selftest.h")
_STRIPS = {"balanced": 32, "speed": 96}
"""Columns of a whole frame that are converted at a time."""
_PROGRESS_BYTES = 72
"""The part of the state that does not depend on the model, with 32-bit pointers."""
_ROW_STARTS = 256
"""A golden frame's rows overlap, and start at this many places in one run of noise."""


class _Golden(NamedTuple):
    format: str
    width: int
    height: int
    stride: int
    """0 for a frame that is given row by row."""
    crc: int


def sources(
    name: str,
    preprocessing: Preprocessing,
    pixel_map: PixelMap | None = None,
    optimize: Optimize = "balanced",
) -> dict[str, str]:
    """The files' text by path from `c/`. There are none if the input is neither gray nor RGB."""
    if preprocessing.colour == "other":
        return {}
    _, width, channels = preprocessing.shape
    short_spans = optimize == "speed" and channels == 3 and width <= frames.MAX_FRAME_SIDE // 4
    noise, golden = _golden(preprocessing, pixel_map, 21 if short_spans else 11)
    values = {
        "name": name,
        "NAME": name.upper(),
        "preprocessing": preprocessing,
        "state_bytes": state_bytes(preprocessing),
        "formats": {format: format.upper().replace("-", "_") for format in frames.FORMATS},
        "short_spans": short_spans,
        "strip": min(width, _STRIPS[optimize]),
        "max_side": frames.MAX_FRAME_SIDE,
        "ranges": (frames.FULL_RANGE, frames.LIMITED_RANGE),
        "pixel_map": pixel_map,
        "byte": "int8_t" if pixel_map else "uint8_t",
        "noise": noise,
        "golden": golden,
        "row_starts": _ROW_STARTS,
    }
    return {
        f"camera/{name}_{file}": _TEMPLATES.get_template(f"camera/{file}.j2").render(values)
        for file in _FILES
    }


def state_bytes(preprocessing: Preprocessing) -> int:
    """The size of the row-by-row form's state on a Cortex-M."""
    _, width, channels = preprocessing.shape
    return -(-(_PROGRESS_BYTES + 4 * width * (1 + channels)) // 8) * 8


def _golden(
    preprocessing: Preprocessing, pixel_map: PixelMap | None, sixths: int
) -> tuple[Pixels, list[_Golden]]:
    """For each format, a frame `sixths` as wide as the input by rows, and a small one whole."""
    height, width = preprocessing.height * 7 // 6 + 3, preprocessing.width * sixths // 6 + 2
    noise = np.random.RandomState(0).randint(0, 256, 3 * width + 1 + _ROW_STARTS, np.uint8)

    def case(format: str, width: int, height: int, stride: int, data: Pixels) -> _Golden:
        image = frames.from_frame(
            data.tobytes(), format, width, height, stride or None, preprocessing
        )
        image = pixel_map.apply(image) if pixel_map else image
        return _Golden(format, width, height, stride, zlib.crc32(image.tobytes()))

    golden = []
    for format in frames.FORMATS:
        starts = np.arange(height)[:, None] * 7 % _ROW_STARTS
        rows = noise[starts + np.arange(frames.row_bytes(format, width))]
        stride = frames.row_bytes(format, 11) + 1
        golden += [
            case(format, width, height, 0, rows),
            case(format, 11, 7, stride, noise[: 7 * stride]),
        ]
    return noise, golden
