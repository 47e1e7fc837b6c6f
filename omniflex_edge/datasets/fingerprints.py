"""64-bit hashes by which a picture is known again, whatever its file is called."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import ImageIds, Split


def of_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def of_array(image: NDArray[Any]) -> int:
    """Of an HW or HWC image."""
    return of_bytes(repr(image.shape[:2]).encode() + image.tobytes())


def prepared(split: Split) -> ImageIds:
    """Of each image as the model gets it."""
    return np.fromiter(map(of_array, split.raw), np.uint64, len(split))


def original(split: Split) -> ImageIds:
    """Of each image before it was prepared, and so the same at any size and in gray."""
    return prepared(split) if split.originals is None else split.originals
