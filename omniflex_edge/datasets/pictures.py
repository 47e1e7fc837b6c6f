"""From a picture file to a model's input. Training and `predict` both come through here."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from omniflex_edge.datasets import fingerprints, tree
from omniflex_edge.datasets.base import ImageIds, Pixels, Preprocessing
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.tree import File, Zipped
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar, log

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PICTURE_BYTES = 512 * 2**20
MAX_PICTURE_PIXELS = 128_000_000
# Naming the decoders keeps out those that run other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
_FROM_HEIC = "`heif-convert` or `magick mogrify -format jpg *.heic`, or on a Mac with `sips`"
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
_FEWEST_LEVELS, _FEW_LEVELS = 8, 32


class _Picture(NamedTuple):
    pixels: Pixels
    fingerprint: int
    deep_range: tuple[int, int, int] | None
    """If it has 16 bits: its least and greatest values, and the span of all but the outliers."""


class Geometry(NamedTuple):
    """A picture's size once it is upright, and the EXIF orientation that turns it so."""

    height: int
    width: int
    orientation: int


def find(path: Path | str) -> list[File]:
    """The picture files anywhere in a folder or zip file. Any other path stands for itself."""
    path = Path(path).expanduser()
    if not tree.is_tree(path):
        return [path]
    if not (files := list(filter(tree.is_picture, tree.root(path).walk()))):
        raise InputError(f"{path} holds no pictures")
    return files


def read(path: File | str, preprocessing: Preprocessing) -> Pixels:
    """One picture as uint8 HWC, prepared as `preprocessing.description` says."""
    with _quietly():
        return _read(path if isinstance(path, Zipped) else Path(path), preprocessing).pixels


def read_with_fingerprint(path: File, preprocessing: Preprocessing) -> tuple[Pixels, int]:
    with _quietly():
        return _read(path, preprocessing)[:2]


def read_smoothly(source: File | Pixels, preprocessing: Preprocessing, side: int) -> Pixels:
    """The part of a picture that a model sees, as a square in RGB, scaled as photos usually are."""
    from PIL import Image

    def scaled(image: Image.Image) -> Pixels:
        top, left, rows, columns = preprocessing.window(image.height, image.width)
        seen = image.convert("L") if preprocessing.colour == "gray" else image
        part = seen.convert("RGB").crop((left, top, left + columns, top + rows))
        return np.asarray(part.resize((side, side), Image.Resampling.BICUBIC))

    if isinstance(source, np.ndarray):
        return scaled(Image.fromarray(source[..., 0] if source.shape[2] == 1 else source))
    with _quietly(), _opened(source) as (image, _):
        image.draft(None, (2 * side, 2 * side))
        return scaled(_opaque(_eight_bit(_upright(image))))


def read_all(
    paths: Sequence[File], preprocessing: Preprocessing, rows_first: bool = True
) -> Pixels:
    """Many pictures as NHWC, with one at full size per thread. Broken ones are named together.

    Without `rows_first`, Pillow chooses which way to scale first.
    """
    return _read_many(paths, preprocessing, rows_first)[0]


def read_with_fingerprints(
    paths: Sequence[File], preprocessing: Preprocessing
) -> tuple[Pixels, ImageIds]:
    """The pictures of a dataset, which is refused if 8 bits leave nothing of them."""
    pixels, originals, deep = _read_many(paths, preprocessing, rows_first=True)
    if 2 * len(deep) > len(paths):
        _check_depth(*zip(*deep, strict=True))
    return pixels, originals


def _check_depth(lows: Sequence[int], highs: Sequence[int], spans: Sequence[int]) -> None:
    low, high, usual = min(lows), max(highs), int(np.median(spans))
    cure = (
        "since 65,535 becomes 255. Stretch the range that matters to 0..255 by one rule for all "
        "the pictures, and do the same in the firmware"
    )
    if high - low < 257 * _FEWEST_LEVELS:
        raise InputError(
            f"the 16-bit pictures use only the narrow range {low:,} to {high:,}. That leaves "
            f"{round(high / 257) - round(low / 257) + 1} of 256 gray levels, {cure}"
        )
    if usual < 257 * _FEW_LEVELS:
        log.warning(
            f"Warning: most of the 16-bit pictures use a narrow range, about {usual:,} wide. "
            f"That leaves about {usual // 257 + 1} of 256 gray levels, {cure}"
        )


def _read_many(
    paths: Sequence[File], preprocessing: Preprocessing, rows_first: bool
) -> tuple[Pixels, ImageIds, list[tuple[int, int, int]]]:
    pixels = np.empty((len(paths), *preprocessing.shape), np.uint8)
    originals = np.empty(len(paths), np.uint64)
    deep = []

    def fill(index: int) -> str | None:
        try:
            pixels[index], originals[index], deep_range = _read(
                paths[index], preprocessing, rows_first
            )
        except InputError as error:
            return tree.text(error)
        if deep_range:
            deep.append(deep_range)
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
    return pixels, originals, deep


def convert_all(images: Pixels, preprocessing: Preprocessing, rows_first: bool = True) -> Pixels:
    """Gray or RGB arrays, prepared as if each had been read from a file."""
    from PIL import Image

    pixels = np.empty((len(images), *preprocessing.shape), np.uint8)
    for index, image in enumerate(images[..., 0] if images.shape[3] == 1 else images):
        pixels[index] = _scaled(Image.fromarray(image), preprocessing, rows_first)
    return pixels


def geometry(path: File) -> Geometry:
    with _quietly(), _opened(path) as (image, _):
        # Pillow itself reports a TIFF's size as rotated.
        orientation = image.getexif().get(_ORIENTATION, 1)
        turned = image.format != "TIFF" and orientation in (5, 6, 7, 8)
        return Geometry(*(image.size if turned else image.size[::-1]), orientation)


def upright_size(path: File) -> tuple[int, int]:
    return geometry(path)[:2]


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide Pillow's remarks on odd metadata. Enter it outside threads: filters are global."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


@contextmanager
def _opened(path: File) -> Iterator[tuple["Image", IO[bytes]]]:
    from PIL import Image

    # Given a name rather than a stream, Pillow maps a gray TIFF and scrambles it if it is rotated.
    with parsing(path, "a picture"), tree.opened(path, MAX_PICTURE_BYTES) as stream:
        too_large = f"it has over {MAX_PICTURE_PIXELS:,} pixels. Save it smaller"
        try:
            image = Image.open(stream, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            raise ValueError(_unidentified(stream)) from None
        except Image.DecompressionBombError:
            raise ValueError(too_large) from None
        with image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise ValueError(too_large)
            yield image, stream


def _unidentified(stream: IO[bytes]) -> str:
    stream.seek(0)
    start = stream.read(12)
    if start[4:].startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1")):
        return f"it is HEIC. Convert it to JPEG, with {_FROM_HEIC}"
    if start.startswith(b"\xff\x0a") or start[4:8] == b"JXL ":
        return (
            "it is JPEG XL. Convert it to JPEG, with `djxl` or `magick mogrify -format jpg *.jxl`"
        )
    return f"it is damaged, or is none of {', '.join(_FORMATS)}"


def _read(path: File, preprocessing: Preprocessing, rows_first: bool = True) -> _Picture:
    if preprocessing.colour == "other":
        raise InputError("the model's channels are neither gray nor RGB, so it takes no pictures")
    with _opened(path) as (image, stream):
        # A JPEG's pixels depend on the decoder and on the scale asked of it. Its compressed data
        # does not, and Pillow has just read past the metadata that comes before.
        compressed = stream.read() if image.format in ("JPEG", "MPO") else None
        deep = image.mode.startswith("I") or re.search(";16[BLN]", str(getattr(image, "tile", "")))
        side = _JPEG_OVERSAMPLING * max(preprocessing.height, preprocessing.width)
        image.draft(None, (side, side))
        upright = _upright(image)
        plain = _opaque(_eight_bit(upright))
        if compressed is None:
            whole = plain if plain.mode in ("L", "RGB") else plain.convert("RGB")
            fingerprint = fingerprints.of_array(np.asarray(whole))
        else:
            fingerprint = fingerprints.of_bytes(compressed)
        return _Picture(
            _scaled(plain, preprocessing, rows_first),
            fingerprint,
            _range(upright) if deep else None,
        )


def _range(image: "Image") -> tuple[int, int, int]:
    values = np.asarray(image)
    if values.dtype == np.uint8:
        # Of 16-bit colour, Pillow keeps only the high bytes.
        values = np.asarray(image.convert("RGB")) * np.uint16(257)
    low, inner_low, inner_high, high = map(int, np.percentile(values, [0, 1, 99, 100]))
    return low, high, inner_high - inner_low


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


def _scaled(image: "Image", preprocessing: Preprocessing, rows_first: bool) -> Pixels:
    from PIL import Image

    height, width = preprocessing.height, preprocessing.width
    mode = "L" if preprocessing.colour == "gray" else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if preprocessing.crop:
        top, left, rows, columns = preprocessing.window(image.height, image.width)
        image = image.crop((left, top, left + columns, top + rows))
    if rows_first:
        # Each pass rounds. Pillow would start down a tall picture, as a camera's rows cannot.
        image = image.resize((width, image.height), Image.Resampling.BOX)
    return np.array(image.resize((width, height), Image.Resampling.BOX)).reshape(height, width, -1)
