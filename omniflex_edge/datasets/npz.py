"""A user's arrays in an `.npz` file."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import copies, tree
from omniflex_edge.datasets.base import Dataset, Labels, Pixels, Preprocessing, Split
from omniflex_edge.datasets.checks import MAX_DATASET_BYTES, check_classes, parsing
from omniflex_edge.datasets.parts import PARTS, Part
from omniflex_edge.datasets.review import warn_of_two_labels
from omniflex_edge.datasets.splits import separated
from omniflex_edge.models.limits import MAX_INPUT_CHANNELS
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_size

Array = NDArray[Any]

_UNSPLIT = {"x": "x_train", "y": "y_train", "images": "x_train", "labels": "y_train"}
_OVERSHOOT = 1e-3
"""How far float arithmetic may have carried a pixel past either end of its range."""
_DIMMEST_PEAK = 64
"""If the brightest pixel lies between 1 and this, nothing shows which value means white."""


def load(path: Path, known: tuple[str, ...] = ()) -> Dataset:
    """With the `known` classes of a trained model, a file of test images alone will do."""
    check_file(path, MAX_DATASET_BYTES)
    try:
        return _dataset(tree.text(path.stem), _arrays(path, bool(known)), known)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _arrays(path: Path, scoring: bool) -> dict[str, Array]:
    with parsing("it", "an .npz file"), zipfile.ZipFile(path) as archive:
        entries = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        if "x_train" not in entries:
            entries = {_UNSPLIT.get(key, key): name for key, name in entries.items()}
        parts = [part for part in PARTS if entries.keys() & {f"x_{part}", f"y_{part}"}]
        if "train" not in parts and not (scoring and parts):
            parts.insert(0, "train")
        keys = [f"{axis}_{part}" for part in parts for axis in "xy"]
        if missing := [key for key in keys if key not in entries]:
            held = ", ".join(map(repr, list(entries)[:8])) or "nothing"
            raise InputError(f"it lacks {', '.join(missing)}; it holds {held}")
        keys += ["class_names"] * ("class_names" in entries)
        total = sum(_declared_bytes(archive, entries[key]) for key in keys)
        if total > MAX_DATASET_BYTES:
            raise InputError(
                f"its arrays take {format_size(total)}, and the limit is "
                f"{format_size(MAX_DATASET_BYTES)}. Save fewer or smaller images, as uint8"
            )
        return {key: np.lib.format.read_array(archive.open(entries[key])) for key in keys}


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    """An array's size by its header, so that one too large is never allocated."""
    with archive.open(name) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    if dtype.hasobject:
        raise InputError(
            f"{name.removesuffix('.npy')} holds pickled Python objects, which are never loaded. "
            "Save images of one size as numbers, and names with .astype(str)"
        )
    return abs(math.prod(shape)) * max(dtype.itemsize, 1)


def _dataset(name: str, arrays: dict[str, Array], known: tuple[str, ...]) -> Dataset:
    parts = [part for part in PARTS if f"x_{part}" in arrays]
    images = {part: _as_nhwc(f"x_{part}", arrays[f"x_{part}"]) for part in parts}
    labels = {part: _as_vector(f"y_{part}", arrays[f"y_{part}"]) for part in parts}
    shape = images[parts[0]].shape[1:]
    for part in parts:
        if len(images[part]) != len(labels[part]):
            raise InputError(
                f"x_{part} has {len(images[part]):,} images, "
                f"but y_{part} has {len(labels[part]):,} labels"
            )
        if images[part].shape[1:] != shape:
            raise InputError(
                f"the images of x_{part} have the shape {images[part].shape[1:]}, "
                f"but those of x_{parts[0]} have {shape}"
            )
    given = arrays.get("class_names")
    if given is None and "train" not in parts and _are_indices(labels[parts[-1]], known):
        log.info(f"The labels of {name} are taken as the model's class numbers.")
        given = np.array(known)
    class_names, indices = _classes(labels, given)
    pixels = _as_pixels(images)
    splits = {part: Split(pixels[part], indices[part]) for part in parts}
    warn_of_two_labels(splits, class_names)
    splits = copies.grouped(splits, class_names)
    if "train" not in splits:
        splits = {"train": splits[parts[-1]][:0], "test": splits[parts[-1]]}
    elif "test" not in splits:
        splits = separated(splits, class_names)
    train, test, preprocessing = splits["train"], splits["test"], Preprocessing.for_shape(shape)
    return Dataset(name, train, test, class_names, preprocessing, "npz", splits.get("val"))


def _are_indices(labels: Array, known: tuple[str, ...]) -> bool:
    """Not if the model's classes are named by numbers, which are then matched as names."""
    return (
        labels.dtype.kind != "U"
        and labels.max() < len(known)
        and not any(map(str.isdecimal, known))
    )


def _as_nhwc(key: str, images: Array) -> Array:
    if images.dtype.kind not in "buif":
        raise InputError(f"{key} holds {images.dtype}, not numbers")
    if images.size == 0:
        raise InputError(f"{key} is empty")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] <= MAX_INPUT_CHANNELS:
        return images
    if images.ndim == 4 and images.shape[1] <= MAX_INPUT_CHANNELS:
        cure = f"If the channels come first, save {key}.transpose(0, 2, 3, 1)"
    else:
        cure = f"Reshape it, with at most {MAX_INPUT_CHANNELS} channels"
    raise InputError(
        f"{key} has the shape {images.shape}, not (images, height, width) or "
        f"(images, height, width, channels). {cure}"
    )


def _as_pixels(images: dict[Part, Array]) -> dict[Part, Pixels]:
    whites = {part: _white(f"x_{part}", x) for part, x in images.items() if x.dtype != np.uint8}
    if len(set(whites.values())) > 1:
        ranges = " and ".join(f"x_{part} in 0..{white}" for part, white in whites.items())
        raise InputError(f"the pixel ranges differ, with {ranges}. Scale all alike")
    pixels = {
        part: _rounded(x, 255 / whites[part]) if part in whites else np.ascontiguousarray(x)
        for part, x in images.items()
    }
    for part, x in pixels.items():
        if (peak := x.max()) < _DIMMEST_PEAK:
            log.warning(f"x_{part} is nearly black: its brightest pixel is {peak} out of 255")
    return pixels


def _white(key: str, images: Array) -> int:
    """The value that stands for white: 1 or 255."""
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        raise InputError(f"{key} has NaN or infinite pixels")
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    if low >= -_OVERSHOOT and _DIMMEST_PEAK <= high <= 255 + _OVERSHOOT:
        return 255
    raise InputError(
        f"the pixel range of {key} is ambiguous: its values run from {low:g} to {high:g}. "
        "Save floats from 0 to 1, or uint8 from 0 to 255"
    )


def _rounded(images: Array, factor: float) -> Pixels:
    """In slices, to avoid a second float copy of the whole array."""
    pixels = np.empty(images.shape, np.uint8)
    step = max(1, 2**20 // images[0].size)
    for start in range(0, len(images), step):
        scaled = images[start : start + step].astype(np.float32) * factor
        pixels[start : start + step] = scaled.round().clip(0, 255)
    return pixels


def _as_vector(key: str, labels: Array) -> Array:
    """One integer or string per image, from a vector, a column or one-hot rows."""
    if labels.dtype.kind not in "buifSU":
        raise InputError(f"{key} holds {labels.dtype}, not numbers or names")
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
        if not (((labels == 1).sum(1) == 1) & (np.count_nonzero(labels, axis=1) == 1)).all():
            raise InputError(
                f"{key} has the shape {labels.shape} but is not one-hot: "
                "each row needs a single 1 among zeros"
            )
        return labels.argmax(1)
    if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise InputError(f"{key} has the shape {labels.shape}, not one label per image")
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return _as_text(key, labels)
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    if (bad := (whole != labels) | (whole < 0)).any():
        raise InputError(f"{key} has the label {labels[bad][0]}; labels are whole numbers from 0")
    return whole


def _as_text(key: str, values: Array) -> Array:
    with parsing(key, "UTF-8 text"):
        return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)


def _classes(
    labels: dict[Part, Array], given: Array | None
) -> tuple[tuple[str, ...], dict[Part, Labels]]:
    """The class names, and each part's labels as indices into them."""
    if len({y.dtype.kind for y in labels.values()}) > 1:
        raise InputError("some labels are names and others are numbers")
    used = np.unique(np.concatenate(list(labels.values())))
    if training := "train" in labels:
        check_classes("y_train", len(np.unique(labels["train"])))
    check_classes("it", max(len(used), 2, 0 if given is None else given.size))
    if given is None:
        values, names = used, used.astype(str)
        if training and used.dtype.kind != "U" and used[-1] >= len(used):
            log.warning(
                f"The labels do not count up from 0, so the classes are numbered 0 to "
                f"{len(used) - 1} and named {names[0]} to {names[-1]}"
            )
    else:
        names = _as_text("class_names", given.ravel())
        values = names if used.dtype.kind == "U" else np.arange(len(names))
        if len(set(names)) < len(names):
            raise InputError("class_names has the same name twice")
        if (unnamed := used[~np.isin(used, values)]).size:
            raise InputError(f"the label {unnamed[0]} is not among the {len(names)} class_names")
    order = np.argsort(values)
    indices = {
        part: order[np.searchsorted(values, y, sorter=order)].astype(np.int64)
        for part, y in labels.items()
    }
    if training and (unseen := np.setdiff1d(indices.get("test", []), indices["train"])).size:
        log.warning(f"y_test has the class {names[unseen[0]]}, which y_train lacks")
    return tuple(names.tolist()), indices
