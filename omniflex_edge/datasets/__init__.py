"""The paper's eight datasets, `.npz` files and folders of pictures, all as NumPy splits."""

import dataclasses
import difflib
from collections.abc import Callable
from pathlib import Path

from omniflex_edge.datasets import cifar, digits, folder, mnist, npz, pictures, stl10, svhn, usps
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.checks import check_shape, parse_size
from omniflex_edge.datasets.splits import with_validation
from omniflex_edge.datasets.store import Store
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

__all__ = [
    "NAMES",
    "Dataset",
    "Preprocessing",
    "Split",
    "load",
    "parse_size",
    "pictures",
    "with_validation",
]

_LOADERS: dict[str, Callable[[Store], Dataset]] = {
    "digits": digits.load,
    "usps": usps.load,
    "mnist": mnist.load,
    "fashion-mnist": mnist.load_fashion,
    "svhn": svhn.load,
    "cifar10": cifar.load_10,
    "cifar100": cifar.load_100,
    "stl10": stl10.load,
}
NAMES = tuple(_LOADERS)


def load(
    source: str | Path = "digits",
    data_dir: Path | None = None,
    *,
    size: tuple[int, int] | None = None,
    gray: bool = False,
) -> Dataset:
    """Load one of `NAMES`, an `.npz` file or a folder of pictures.

    A named dataset is read from `data_dir/<name>/`, and downloaded there if it is missing.
    `size` is (height, width).
    """
    if size is not None:
        check_shape("the size", (*size, 1))
    try:
        if isinstance(source, str) and source in _LOADERS:
            return _resized(_named(source, data_dir), size, gray)
        path = Path(source).expanduser()
        if not source or not path.exists():
            close = difflib.get_close_matches(str(source).lower(), NAMES, n=1)
            raise InputError(
                f"the dataset {str(source)!r} does not exist. "
                + (f"Did you mean {close[0]}? " if close else "")
                + f"Give an .npz file, a folder of pictures, or one of {', '.join(NAMES)}"
            )
        if path.is_dir():
            return folder.load(path, size, gray)
        return _resized(npz.load(path), size, gray)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{source} does not fit in memory: use fewer or smaller images") from None


def _named(name: str, data_dir: Path | None) -> Dataset:
    store = Store.of(name, data_dir)
    dataset = _LOADERS[name](store)
    if dataset.subset:
        log.warning(
            f"{store.folder} holds a subset of {name} ({len(dataset.train):,} training and "
            f"{len(dataset.test):,} test images): results are not comparable with the paper's"
        )
    return dataset


def _resized(dataset: Dataset, size: tuple[int, int] | None, gray: bool) -> Dataset:
    height, width, channels = dataset.input_shape
    shape = (*(size or (height, width)), 1 if gray else channels)
    check_shape(dataset.name, shape, len(dataset.train) + len(dataset.test))
    if shape == dataset.input_shape:
        return dataset
    if channels not in (1, 3):
        raise InputError(
            f"{dataset.name} has {channels} channels, and --size and --gray need gray or RGB images"
        )
    preprocessing = Preprocessing.for_shape(shape)

    def convert(split: Split) -> Split:
        return Split(pictures.convert_all(split.pixels(), preprocessing), split.labels)

    return dataclasses.replace(
        dataset,
        train=convert(dataset.train),
        test=convert(dataset.test),
        validation=dataset.validation and convert(dataset.validation),
        preprocessing=preprocessing,
    )
