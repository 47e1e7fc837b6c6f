"""The labelled part of STL-10."""

from omniflex_edge.datasets import named
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.download import Remote
from omniflex_edge.datasets.store import Content, Member, Store

ARCHIVE = Remote(
    "stl10_binary.tar.gz",
    ("http://ai.stanford.edu/~acoates/stl10",),
    "f31fd99273a1acb8609c8db427cebb1de3f71de77758cdc0e22956e1289b9866",
)
_MEMBERS = (
    Member("train_X.bin", 138_240_000, "918c2871b30a85fa023e0c44e0bee87f"),
    Member("train_y.bin", 5_000, "5a34089d4802c674881badbb80307741"),
    Member("test_X.bin", 221_184_000, "7f263ba9f9e0b06b93213547f721ac82"),
    Member("test_y.bin", 8_000, "36f9794fa4beb8a2c72628de14fa638e"),
)
_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


def load(store: Store) -> Dataset:
    contents = store.read_archive(ARCHIVE, "stl10_binary", _MEMBERS)
    train, test = _parse(*contents[:2]), _parse(*contents[2:])
    return named.dataset("stl10", train, test, _CLASSES, mirror_safe=True)


def _parse(images: Content, labels: Content) -> Split:
    # Each colour plane is stored column by column.
    pixels = named.records(images, 3, 96, 96).transpose(0, 3, 2, 1)
    return named.labelled(labels.origin, pixels, named.records(labels), first=1)
