"""SVHN's cropped digits, without the `extra` part."""

import io
import math

import numpy as np

from omniflex_edge.datasets import named
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.download import Remote
from omniflex_edge.datasets.store import MAX_FILE_BYTES, Content, Store
from omniflex_edge.jobs import isolation
from omniflex_edge.support.errors import InputError, OutOfMemoryError, UnavailableError

_SITES = ("http://ufldl.stanford.edu/housenumbers",)
TRAIN = Remote(
    "train_32x32.mat",
    _SITES,
    "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
    182_040_794,
    "e26dedcc434d2e4c54c9b2d4a06d8373",
)
TEST = Remote(
    "test_32x32.mat",
    _SITES,
    "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    64_275_384,
    "eb5a983be6a315427106f1b164d9cef3",
)


def load(store: Store) -> Dataset:
    contents = store.read([TRAIN], [TEST])
    try:
        # One damaged byte can make SciPy's reader crash its process.
        train, test = isolation.call("SciPy", _parse_all, contents)
    except OutOfMemoryError:
        raise
    except UnavailableError as error:
        raise InputError(f"{' or '.join(c.origin for c in contents)} is damaged: {error}") from None
    return named.dataset("svhn", train, test)


def _parse_all(contents: list[Content]) -> list[Split]:
    return list(map(_parse, contents))


def _parse(content: Content) -> Split:
    """`X` has the image index last, and in `y` the digit 0 is written as 10."""
    import scipy.io

    with parsing(content.origin, "SVHN's MATLAB file"):
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(io.BytesIO(content.data))}
        if not shapes.keys() >= {"X", "y"}:
            raise ValueError("it lacks X or y")
        if max(map(math.prod, shapes.values())) > MAX_FILE_BYTES:
            raise ValueError("it unpacks to too much")
        arrays = scipy.io.loadmat(io.BytesIO(content.data), variable_names=("X", "y"))
        images, labels = arrays["X"], arrays["y"].ravel()
        if images.dtype != np.uint8 or images.shape[:-1] != (32, 32, 3) or not images.size:
            raise ValueError(f"X is {images.dtype} {images.shape}, not uint8 (32, 32, 3, N)")
    split = named.labelled(content.origin, images.transpose(3, 0, 1, 2), labels, first=1)
    return Split(split.raw, (split.labels + 1) % 10)
