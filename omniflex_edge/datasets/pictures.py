"""From a picture file to a model's input. Training and `predict` both come through here."""

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file
from omniflex_edge.support.progress import bar

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PICTURE_BYTES = 512 * 2**20
MAX_PICTURE_PIXELS = 128_000_000
# Naming the decoders keeps out those that run other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_THREADS = min(8, os.cpu_count() or 1)
_BATCH = 256
_MOST_NAMED = 10
_JPEG_OVERSAMPLING = 8
"""A JPEG may be decoded at reduced scale while it stays this many times the input's size."""


def read(path: Path | str, preprocessing: Preprocessing) -> Pixels:
    """One picture as uint8 HWC, prepared as `preprocessing.description` says."""
    with _quietly():
        return _read(Path(path), preprocessing)


def read_all(paths: Sequence[Path], preprocessing: Preprocessing) -> Pixels:
    """Many pictures as NHWC, with one at full size per thread. Broken ones are named together."""
    pixels = _allocate(len(paths), preprocessing)

    def fill(index: int) -> str | None:
        try:
            pixels[index] = _read(paths[index], preprocessing)
        except InputError as error:
            return str(error)
        return None

    faults: list[str] = []
    with (
        _quietly(),
        ThreadPoolExecutor(_THREADS) as pool,
        bar("Reading pictures", len(paths), "picture") as progress,
    ):
        for start in range(0, len(paths), _BATCH):
            batch = range(len(paths))[start : start + _BATCH]
            faults += filter(None, pool.map(fill, batch))
            progress.update(len(batch))
            if len(faults) >= _MOST_NAMED:
                break
    if faults:
        raise InputError("\n".join(faults[:_MOST_NAMED]))
    return pixels


def convert_all(images: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Gray or RGB arrays, prepared as if each had been read from a file."""
    from PIL import Image

    pixels = _allocate(len(images), preprocessing)
    for index, image in enumerate(images[..., 0] if images.shape[3] == 1 else images):
        pixels[index] = _scaled(Image.fromarray(image), preprocessing)
    return pixels


def upright_size(path: Path) -> tuple[int, int]:
    """(height, width) after any EXIF rotation."""
    with _quietly(), _opened(path) as image:
        # Pillow itself reports a TIFF's size as rotated.
        turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        return image.size if turned else (image.height, image.width)


def _allocate(count: int, preprocessing: Preprocessing) -> Pixels:
    channels = 1 if preprocessing.colour == "gray" else 3
    return np.empty((count, preprocessing.height, preprocessing.width, channels), np.uint8)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide Pillow's remarks on odd metadata. Enter it outside threads: filters are global."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    check_file(path, MAX_PICTURE_BYTES)
    # Given a name rather than a stream, Pillow maps a gray TIFF and scrambles it if it is rotated.
    with parsing(path, "a picture"), path.open("rb") as stream:
        too_large = f"it has over {MAX_PICTURE_PIXELS:,} pixels. Save it smaller"
        try:
            image = Image.open(stream, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is damaged, or is none of {', '.join(_FORMATS)}") from None
        except Image.DecompressionBombError:
            raise ValueError(too_large) from None
        with image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise ValueError(too_large)
            yield image


def _read(path: Path, preprocessing: Preprocessing) -> Pixels:
    if preprocessing.colour == "other":
        raise InputError("the model's channels are neither gray nor RGB, so it takes no pictures")
    with _opened(path) as image:
        side = _JPEG_OVERSAMPLING * max(preprocessing.height, preprocessing.width)
        image.draft(None, (side, side))
        return _scaled(_opaque(_eight_bit(_upright(image))), preprocessing)


def _upright(image: "Image") -> "Image":
    """`ImageOps.exif_transpose` also rewrites the metadata, and fails on one mistyped tag."""
    from PIL.Image import Transpose

    # Loading turns a TIFF and clears its tag, so it comes first.
    image.load()
    turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    return image.transpose(Transpose[turn]) if turn else image


def _eight_bit(image: "Image") -> "Image":
    """Pillow's own conversion clips deep gray pictures at 255 instead of scaling them."""
    from PIL import Image

    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        levels = np.round(np.arange(2**16) / 257).astype(np.uint8)
        deep = np.asarray(image)
        gray = levels[deep]
        if "transparency" in image.info:
            gray[deep == image.info["transparency"]] = 255
        return Image.fromarray(gray)
    if image.mode in ("I", "F"):
        raise ValueError("signed or 32-bit pixels have no fixed range. Save it with 8 or 16 bits")
    return image


def _opaque(image: "Image") -> "Image":
    """Lay a transparent picture on white, as viewers show it."""
    from PIL import Image

    if not image.has_transparency_data:
        return image
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _scaled(image: "Image", preprocessing: Preprocessing) -> Pixels:
    from PIL import Image

    height, width = preprocessing.height, preprocessing.width
    mode = "L" if preprocessing.colour == "gray" else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return np.array(image.resize((width, height), Image.Resampling.BOX)).reshape(height, width, -1)
