"""The paper's eight datasets, `.npz` files and folders of pictures, all as NumPy splits."""

import dataclasses
import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from omniflex_edge.datasets import (
    boxes,
    cifar,
    digits,
    fingerprints,
    folder,
    mnist,
    npz,
    pictures,
    scoring,
    stl10,
    svhn,
    tree,
    usps,
)
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.checks import check_shape, default_size, parse_size
from omniflex_edge.datasets.review import reviewed
from omniflex_edge.datasets.splits import with_validation
from omniflex_edge.datasets.store import Store
from omniflex_edge.models.spec import Shape
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

__all__ = [
    "NAMES",
    "Dataset",
    "Preprocessing",
    "Split",
    "find_boxes",
    "load",
    "load_for_scoring",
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
    crop: bool = False,
) -> Dataset:
    """Load one of `NAMES`, an `.npz` file, or a folder or zip file of pictures.

    A named dataset is read from `data_dir/<name>/`, and downloaded there if it is missing.
    `size` is (height, width). `crop` takes the middle of each picture instead of stretching it.
    """
    if size is not None:
        check_shape("the size", (*size, 1))
    with _reading(source):
        if path := _pictures_at(source):
            return reviewed(folder.load(path, size, gray, crop))
        dataset = _arrays(source, data_dir)
        height, width, channels = dataset.input_shape
        if size is None and dataset.kind == "npz" and channels in (1, 3):
            size = default_size(iter([(height, width)]))
        shape = (*(size or (height, width)), 1 if gray else channels)
        return reviewed(_prepared(dataset, Preprocessing.for_shape(shape, crop), shape))


def find_boxes(source: str | Path, known: Sequence[str] = ()) -> boxes.BoxedPictures | None:
    """None unless `source` labels objects with boxes. `known` are a model's class names."""
    with _reading(source):
        path = _pictures_at(source)
        return boxes.find(path, known) if path else None


def load_for_scoring(
    source: str | Path,
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    data_dir: Path | None = None,
) -> Dataset:
    """Load a dataset for a trained model: prepared its way, with labels that index `class_names`.

    The images to score are in `test`. A folder with no parts of its own is all in `test`, and may
    hold as little as one picture. An `.npz` file needs no training images.
    """
    with _reading(source):
        if path := _pictures_at(source):
            return reviewed(scoring.load_folder(path, preprocessing, tuple(class_names)))
        names = tuple(class_names)
        dataset = scoring.relabelled(_arrays(source, data_dir, names), names)
        shape = preprocessing.shape
        if preprocessing.colour == "other":
            shape = (*shape[:2], dataset.input_shape[2])
            if shape[2] in (1, 3):
                raise InputError(f"{source} has gray or RGB images, and the model takes neither")
        return reviewed(_prepared(dataset, preprocessing, shape))


@contextmanager
def _reading(source: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{source} does not fit in memory: use fewer or smaller images") from None


def _pictures_at(source: str | Path) -> Path | None:
    """The path, if `source` is a folder or a zip file."""
    if isinstance(source, str) and source in _LOADERS:
        return None
    path = Path(source).expanduser()
    if not source or not path.exists():
        close = difflib.get_close_matches(str(source).lower(), NAMES, n=1)
        raise InputError(
            f"the dataset {str(source)!r} does not exist. "
            + (f"Did you mean {close[0]}? " if close else "")
            + f"Give a folder of pictures, a zip or .npz file, or one of {', '.join(NAMES)}"
        )
    return path if tree.is_tree(path) else None


def _arrays(source: str | Path, data_dir: Path | None, known: tuple[str, ...] = ()) -> Dataset:
    if isinstance(source, str) and source in _LOADERS:
        return _named(source, data_dir)
    return npz.load(Path(source).expanduser(), known)


def _named(name: str, data_dir: Path | None) -> Dataset:
    store = Store.of(name, data_dir)
    dataset = _LOADERS[name](store)
    if dataset.subset:
        log.warning(
            f"{store.folder} holds a subset of {name} ({len(dataset.train):,} training and "
            f"{len(dataset.test):,} test images): results are not comparable with the paper's"
        )
    return dataset


def _prepared(dataset: Dataset, preprocessing: Preprocessing, shape: Shape) -> Dataset:
    check_shape(dataset.name, shape, len(dataset.train) + len(dataset.test))
    if shape != dataset.input_shape:
        if (channels := dataset.input_shape[2]) not in (1, 3):
            raise InputError(
                f"{dataset.name} has {channels} channels, "
                "and --size and --gray need gray or RGB images"
            )
        dataset = dataset.map(
            lambda split: Split(
                # Stored runs and studies know these datasets by their digests.
                pictures.convert_all(split.pixels(), preprocessing, rows_first=False),
                split.labels,
                originals=fingerprints.original(split),
                groups=split.groups,
            )
        )
    return dataclasses.replace(dataset, preprocessing=preprocessing)
