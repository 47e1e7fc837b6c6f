"""What the loaders of the paper's datasets have in common."""

import math

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Dataset, Pixels, Preprocessing, Split
from omniflex_edge.datasets.store import Content
from omniflex_edge.models import paper
from omniflex_edge.support.errors import InputError

DIGIT_NAMES = tuple("0123456789")


def records(content: Content, *shape: int, offset: int = 0) -> Pixels:
    """The bytes after `offset`, as a whole number of records of one shape."""
    size, length = len(content.data) - offset, math.prod(shape)
    if size <= 0 or size % length:
        raise InputError(
            f"{content.origin} is cut short or is the wrong file: "
            f"it does not hold whole records of {length:,} bytes"
        )
    return np.frombuffer(content.data, np.uint8, offset=offset).reshape(-1, *shape)


def labelled(
    origin: str, images: Pixels, labels: NDArray[np.number], first: int = 0, classes: int = 10
) -> Split:
    """A split from a file's images and its labels, which count from `first`."""
    if len(images) != len(labels):
        raise InputError(f"{origin} has {len(labels):,} labels for {len(images):,} images")
    valid = np.isin(labels, np.arange(first, first + classes))
    if not valid.all():
        raise InputError(
            f"{origin} has the label {labels[~valid][0]}, outside {first} to {first + classes - 1}"
        )
    return Split(images.copy(order="C"), labels.astype(np.int64) - first)


def dataset(
    name: str,
    train: Split,
    test: Split,
    class_names: tuple[str, ...] = DIGIT_NAMES,
    mirror_safe: bool = False,
) -> Dataset:
    preprocessing = Preprocessing.for_shape(paper.SETUPS[name].input_shape)
    return Dataset(name, train, test, class_names, preprocessing, mirror_safe=mirror_safe)
