"""SVHN's cropped digits, without the `extra` part."""

import numpy as np

from omniflex_edge.datasets import matlab, named
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.download import Remote
from omniflex_edge.datasets.store import MAX_FILE_BYTES, Content, Store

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
    train, test = store.read([TRAIN], [TEST])
    return named.dataset("svhn", _parse(train), _parse(test))


def _parse(content: Content) -> Split:
    """`X` has the image index last, and in `y` the digit 0 is written as 10."""
    with parsing(content.origin, "SVHN's MATLAB file"):
        arrays = {
            name: array
            for name, array in matlab.arrays(content.data, MAX_FILE_BYTES)
            if name in (b"X", b"y")
        }
        if len(arrays) < 2:
            raise ValueError("it lacks X or y")
        images, labels = arrays[b"X"], arrays[b"y"].ravel()
        if images.dtype != np.uint8 or images.shape[:-1] != (32, 32, 3) or not images.size:
            raise ValueError(f"X is {images.dtype} {images.shape}, not uint8 (32, 32, 3, N)")
    split = named.labelled(content.origin, images.transpose(3, 0, 1, 2), labels, first=1)
    return Split(split.raw, (split.labels + 1) % 10)
