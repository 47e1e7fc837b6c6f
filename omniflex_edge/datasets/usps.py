"""USPS, in the text form of The Elements of Statistical Learning (ESL) or of LIBSVM."""

import io

import numpy as np

from omniflex_edge.datasets import named
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.checks import parsing
from omniflex_edge.datasets.download import Remote
from omniflex_edge.datasets.store import Content, Store

_ESL = ("https://hastie.su.domains/ElemStatLearn/datasets",)
_LIBSVM = ("https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass",)

TRAIN = (
    Remote(
        "zip.train.gz",
        _ESL,
        "66ebf231ab51f2cf6ac1a892d0f98ccffee1079d7a5db638c1f11f366046ca16",
        14_512_253,
        "a2d376ecc766edab27f0c4621f180f99",
    ),
    Remote("usps.bz2", _LIBSVM, "md5:ec16c51db3855ca6c91edd34d0e9b197"),
)
TEST = (
    Remote(
        "zip.test.gz",
        _ESL,
        "8dacc3c6e136af6c3488de9e5113a7daf140c8c2f1f0b61c54ee02f03f1a962f",
        2_029_542,
        "ec27c60f11cf4a80de34679dd9108b4d",
    ),
    Remote("usps.t.bz2", _LIBSVM, "md5:8ea070ee2aca1ac39742fdd1ef5ed118"),
)


def load(store: Store) -> Dataset:
    train, test = store.read(TRAIN, TEST)
    return named.dataset("usps", _parse(train), _parse(test))


def _parse(content: Content) -> Split:
    """Each line is a label and 256 pixels in -1..1. ESL's labels count from 0, LIBSVM's from 1."""
    libsvm = b":" in content.data
    with parsing(content.origin, "USPS"):
        if not content.data.strip():
            raise ValueError("it has no lines")
        if libsvm:
            from sklearn.datasets import load_svmlight_file

            sparse, labels = load_svmlight_file(
                io.BytesIO(content.data), n_features=256, zero_based=False
            )
            values = sparse.toarray()
            if content.data.count(b":") != values.size:
                raise ValueError("a line is cut short")
        else:
            rows = np.loadtxt(io.BytesIO(content.data), ndmin=2, comments=None, encoding="ascii")
            labels, values = rows[:, 0], rows[:, 1:]
        if values.shape[1] != 256 or not (np.abs(values) <= 1).all():
            raise ValueError("each line must hold a label and 256 values from -1 to 1")
    images = np.round((values + 1) * 127.5).astype(np.uint8).reshape(-1, 16, 16, 1)
    return named.labelled(content.origin, images, labels, first=int(libsvm))
