"""The limits on a dataset, and the one message for a file that cannot be parsed."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from omniflex_edge.models.limits import MAX_CLASSES, MAX_SIDE
from omniflex_edge.models.spec import Shape
from omniflex_edge.support.errors import InputError, OmniflexError
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_size

MAX_DATASET_BYTES = 4 * 2**30
DEFAULT_SIZE = (64, 64)
LARGEST_KEPT_SIDE = 96


def parse_size(text: str) -> tuple[int, int]:
    """(height, width) from `48x64`. A single number gives a square."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×]\s*(\d{1,9})\s*)?", text)
    if not match:
        raise InputError(f"{text!r} is not a picture size: write HEIGHTxWIDTH, such as 48x64")
    size = int(match[1]), int(match[2] or match[1])
    check_shape("the size", (*size, 1))
    return size


def default_size(sizes: Iterator[tuple[int, int]]) -> tuple[int, int]:
    """The size that a user's pictures of these sizes get without `--size`."""
    first = next(sizes, DEFAULT_SIZE)
    if max(first) <= LARGEST_KEPT_SIDE and all(size == first for size in sizes):
        return first
    log.info("Scaling the pictures to {}x{}; --size chooses another size".format(*DEFAULT_SIZE))
    return DEFAULT_SIZE


def check_shape(subject: object, shape: Shape, count: int = 1) -> None:
    """Refuse images that no model takes, or more of them than may be held in memory."""
    height, width, _ = shape
    if not (1 <= height <= MAX_SIDE and 1 <= width <= MAX_SIDE):
        raise InputError(
            f"{subject}: {height}x{width} pixels is outside the limit of 1 to {MAX_SIDE} a side. "
            "Use a size such as --size 64x64"
        )
    if (total := count * math.prod(shape)) > MAX_DATASET_BYTES:
        raise InputError(
            f"{subject}: {count:,} images of {height}x{width} take {format_size(total)}, and the "
            f"limit is {format_size(MAX_DATASET_BYTES)}. Use a smaller --size, or --gray"
        )


def check_classes(subject: object, count: int) -> None:
    if count < 2:
        raise InputError(f"{subject} has only one class, and a classifier needs at least two")
    if count > MAX_CLASSES:
        raise InputError(f"{subject} has {count:,} classes, and the limit is {MAX_CLASSES:,}")


@contextmanager
def parsing(subject: object, kind: str) -> Iterator[None]:
    """Report whatever a decoder raises as a fault of its file.

    On damaged bytes, Pillow, SciPy, zipfile and NumPy raise a dozen unrelated types between them.
    """
    try:
        yield
    except (OmniflexError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(
            f"{subject} cannot be read as {kind}: {reason.splitlines()[0][:200]}"
        ) from error
