"""MNIST and Fashion-MNIST, which share the IDX layout and their file names."""

import struct
from collections.abc import Sequence

from omniflex_edge.datasets import named
from omniflex_edge.datasets.base import Dataset, Pixels, Split
from omniflex_edge.datasets.download import Remote
from omniflex_edge.datasets.store import Content, Store
from omniflex_edge.support.errors import InputError

_SITES = (
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist",
)
_FASHION_SITES = (
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
)
FILES = (
    Remote(
        "train-images-idx3-ubyte.gz",
        _SITES,
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        47_040_016,
        "6bbc9ace898e44ae57da46a324031adb",
    ),
    Remote(
        "train-labels-idx1-ubyte.gz",
        _SITES,
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        60_008,
        "a25bea736e30d166cdddb491f175f624",
    ),
    Remote(
        "t10k-images-idx3-ubyte.gz",
        _SITES,
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        7_840_016,
        "2646ac647ad5339dbf082846283269ea",
    ),
    Remote(
        "t10k-labels-idx1-ubyte.gz",
        _SITES,
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        10_008,
        "27ae3e4e09519cfbb04c329615203637",
    ),
)
FASHION_FILES = (
    Remote(
        "train-images-idx3-ubyte.gz",
        _FASHION_SITES,
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        47_040_016,
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    ),
    Remote(
        "train-labels-idx1-ubyte.gz",
        _FASHION_SITES,
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        60_008,
        "9018921c3c673c538a1fc5bad174d6f9",
    ),
    Remote(
        "t10k-images-idx3-ubyte.gz",
        _FASHION_SITES,
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        7_840_016,
        "8181f5470baa50b63fa0f6fddb340f0a",
    ),
    Remote(
        "t10k-labels-idx1-ubyte.gz",
        _FASHION_SITES,
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        10_008,
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
)
_FASHION_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def load(store: Store) -> Dataset:
    return named.dataset("mnist", *_splits(store, FILES))


def load_fashion(store: Store) -> Dataset:
    train, test = _splits(store, FASHION_FILES)
    return named.dataset("fashion-mnist", train, test, _FASHION_CLASSES, mirror_safe=True)


def _splits(store: Store, remotes: Sequence[Remote]) -> tuple[Split, Split]:
    contents = store.read(*([remote] for remote in remotes))
    train, test = (
        named.labelled(labels.origin, _idx(images, 28, 28)[..., None], _idx(labels))
        for images, labels in (contents[:2], contents[2:])
    )
    return train, test


def _idx(content: Content, *shape: int) -> Pixels:
    """The header is the type (8 for bytes) and rank, the count, and each record's shape."""
    header = struct.Struct(f">{2 + len(shape)}I")
    magic, count, *sides = header.unpack(content.data[: header.size].ljust(header.size))
    if magic != 0x801 + len(shape) or tuple(sides) != shape:
        holding = "28x28 images" if shape else "labels"
        raise InputError(f"{content.origin} is not an IDX file of {holding}")
    found = named.records(content, *shape, offset=header.size)
    if len(found) != count:
        raise InputError(
            f"{content.origin} is cut short or damaged: it holds {len(found):,} records, "
            f"and its header says {count:,}"
        )
    return found
