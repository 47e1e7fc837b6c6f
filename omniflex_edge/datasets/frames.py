"""A camera's raw frame as the model's input: the Python twin of the generated C converter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import pictures
from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.support.errors import InputError

MAX_FRAME_SIDE = 16384
# The C header numbers them in this order, so new ones go last.
_BYTES_PER_PIXEL = {
    "rgb888": 3,
    "bgr888": 3,
    "rgb565-le": 2,
    "rgb565-be": 2,
    "yuyv": 2,
    "uyvy": 2,
    "gray8": 1,
    "yuyv-limited": 2,
    "uyvy-limited": 2,
}
FORMATS = tuple(_BYTES_PER_PIXEL)


class YuvRange(NamedTuple):
    """BT.601's conversion to RGB. All but `black` are in units of 2^-16."""

    black: int
    y: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int

    @classmethod
    def of(cls, black: int, white: int, chroma_span: int) -> "YuvRange":
        chroma = (255 / chroma_span * c for c in (1.402, -0.344136, -0.714136, 1.772))
        return cls(black, *(round(c * 2**16) for c in (255 / (white - black), *chroma)))


FULL_RANGE, LIMITED_RANGE = YuvRange.of(0, 255, 255), YuvRange.of(16, 235, 224)


def row_bytes(format: str, width: int) -> int:
    """The least stride. YUV pixels come in pairs, so an odd width takes a whole last pair."""
    return _BYTES_PER_PIXEL[format] * (
        width + (width % 2 if format.startswith(("yuyv", "uyvy")) else 0)
    )


def from_frame(
    data: bytes,
    format: str,
    width: int,
    height: int,
    stride: int | None,
    preprocessing: Preprocessing,
) -> Pixels:
    """The HWC image that `model_from_frame` gives. Without `stride`, rows have no padding."""
    if preprocessing.colour == "other":
        raise InputError("the model's channels are neither gray nor RGB, so it takes no frames")
    if format not in FORMATS:
        raise InputError(f"there is no frame format {format!r}: choose from {', '.join(FORMATS)}")
    if not (1 <= width <= MAX_FRAME_SIDE and 1 <= height <= MAX_FRAME_SIDE):
        raise InputError(
            f"a frame {width} wide and {height} high is outside the limit of "
            f"1 to {MAX_FRAME_SIDE:,} a side"
        )
    used = row_bytes(format, width)
    stride = used if stride is None else stride
    if stride < used:
        raise InputError(f"a row of {width} {format} pixels takes {used:,} bytes, not {stride:,}")
    # The last row need not be padded.
    if not (height - 1) * stride + used <= len(data) <= height * stride:
        raise InputError(
            f"a {format} frame {width} wide and {height} high takes {height * stride:,} bytes, "
            f"but this one has {len(data):,}"
        )
    rows = np.ndarray((height, used), np.uint8, data, strides=(stride, 1))
    picture = _decoded(rows, format, preprocessing.colour == "gray")[:, :width]
    return pictures.convert_all(picture[None], preprocessing)[0]


def _decoded(rows: Pixels, format: str, gray: bool) -> Pixels:
    pixels = rows.reshape(len(rows), -1, _BYTES_PER_PIXEL[format])
    if format in ("bgr888", "rgb565-be") or format.startswith("uyvy"):
        pixels = pixels[..., ::-1]
    if pixels.shape[2] != 2:
        return pixels
    first, second = pixels[..., 0].astype(np.int32), pixels[..., 1].astype(np.int32)
    if format.startswith("rgb565"):
        planes = _rgb565(first | second << 8)
    else:
        planes = _yuv(first, second, LIMITED_RANGE if "limited" in format else FULL_RANGE, gray)
    return np.stack([plane.clip(0, 255).astype(np.uint8) for plane in planes], axis=2)


def _rgb565(words: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    """Each field's high bits fill the low ones, so that white is 255."""
    red, green, blue = words >> 11, words >> 5 & 63, words & 31
    return [red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2]


def _yuv(
    luma: NDArray[np.int32], chroma: NDArray[np.int32], levels: YuvRange, gray: bool
) -> list[NDArray[np.int32]]:
    y = (luma - levels.black) * levels.y + 2**15
    if gray:
        return [y >> 16]
    u, v = (np.repeat(chroma[:, start::2], 2, axis=1) - 128 for start in (0, 1))
    shifts = levels.red_v * v, levels.green_u * u + levels.green_v * v, levels.blue_u * u
    return [(y + shift) >> 16 for shift in shifts]
