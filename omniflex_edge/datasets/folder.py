"""A user's pictures, in a folder per class, with or without train, val and test folders."""

import os
import unicodedata
from pathlib import Path

import numpy as np

from omniflex_edge.datasets import pictures
from omniflex_edge.datasets.base import Dataset, Preprocessing, Split
from omniflex_edge.datasets.checks import check_classes, check_shape
from omniflex_edge.datasets.splits import hold_out, without
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

DEFAULT_SIZE = (64, 64)
LARGEST_KEPT_SIDE = 96
TEST_SHARE = 0.2

_PARTS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # These cannot be read, but to skip them would lose a phone's photos unnoticed.
    *(".heic", ".heif", ".avif", ".jxl"),
}
_LITTER = {"thumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"}

Classes = dict[str, list[Path]]
"""The picture files of each class name."""


def load(root: Path, size: tuple[int, int] | None, gray: bool) -> Dataset:
    listing = {part: _classes(folder) for part, folder in _parts(root).items()}
    names = _class_names(root, listing)
    paths = [path for classes in listing.values() for each in classes.values() for path in each]
    shape = (*(size or _default_size(paths)), 1 if gray else 3)
    check_shape(root, shape, len(paths))
    pixels = pictures.read_all(paths, Preprocessing.for_shape(shape))
    if not gray and all((image == image[..., :1]).all() for image in pixels):
        log.info("All the pictures are gray, so the model gets one channel")
        pixels = pixels[..., :1].copy()

    index = {name: number for number, name in enumerate(names)}
    splits, start = {}, 0
    for part, classes in listing.items():
        labels = np.array([index[name] for name in classes for _ in classes[name]], np.int64)
        splits[part] = Split(pixels[start : start + len(labels)], labels)
        start += len(labels)
    _separate(root, splits, names)
    return Dataset(
        _text(Path(os.path.abspath(root)).name),  # noqa: PTH100 (resolve() would follow a link)
        splits["train"],
        splits["test"],
        names,
        Preprocessing.for_shape(pixels.shape[1:]),
        kind="folder",
        validation=splits.get("val"),
    )


def _text(name: str) -> str:
    """macOS stores accents apart from their letters, and old archives leave invalid UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files in `folder`, in the same order on every system."""
    with os.scandir(folder) as scan:
        entries = [e for e in scan if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    entries.sort(key=lambda entry: _text(entry.name))
    return (
        [folder / entry.name for entry in entries if entry.is_dir()],
        [folder / entry.name for entry in entries if not entry.is_dir()],
    )


def _files_under(folder: Path, visited: set[Path]) -> list[Path]:
    """Links are followed, each folder once."""
    if (real := folder.resolve()) in visited:
        return []
    visited.add(real)
    folders, files = _entries(folder)
    return files + [path for inner in folders for path in _files_under(inner, visited)]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _parts(root: Path) -> dict[str, Path]:
    """The folder of each part that is given. Without any, `root` is all training data."""
    folders, _ = _entries(root)
    parts = {
        part: folder
        for part, spellings in _PARTS.items()
        for folder in folders
        if folder.name.lower() in spellings
    }
    others = [folder for folder in folders if folder not in parts.values()]
    # Beside "bus" and "car", a "train" without folders of its own is a class.
    if "train" not in parts or (others and not _entries(parts["train"])[0]):
        if len(parts) > ("train" in parts) and not others:
            raise InputError(f"{root} has a test or validation folder, but no train folder")
        return {"train": root}
    for other in others:
        if any(map(_is_picture, _files_under(other, set()))):
            raise InputError(
                f"{root} has {parts['train'].name}/ with folders inside, and also pictures in "
                f"{other.name}/. Use either a folder per class, or only train, val and test"
            )
    return parts


def _classes(folder: Path) -> Classes:
    folders, skipped = _entries(folder)
    classes: Classes = {}
    for inner in folders:
        found = classes.setdefault(_text(inner.name), [])
        for path in _files_under(inner, {folder.resolve()}):
            (found if _is_picture(path) else skipped).append(path)
    if not any(classes.values()):
        raise InputError(
            f"{folder} has no class folders with pictures: it needs a folder for each class, "
            f"such as {folder / 'cat' / '1.jpg'}"
        )
    if skipped:
        log.warning(
            f"Skipped {len(skipped):,} of the files in {folder}, such as {skipped[0]}: "
            "they are not pictures in a class folder"
        )
    return classes


def _class_names(root: Path, listing: dict[str, Classes]) -> tuple[str, ...]:
    train = listing["train"]
    for part, classes in listing.items():
        for name, paths in classes.items():
            if part == "train" and not paths:
                raise InputError(f"{root}: the class {name!r} has no pictures to train on")
            if paths and name not in train:
                raise InputError(f"{root}: the class {name!r} is in {part}, but not in train")
    check_classes(root, len(train))
    # Folders named 0 to 10 get the indices 0 to 10.
    return tuple(sorted(train, key=int) if all(map(str.isdecimal, train)) else train)


def _default_size(paths: list[Path]) -> tuple[int, int]:
    try:
        size = pictures.upright_size(paths[0])
        if max(size) <= LARGEST_KEPT_SIDE and all(pictures.upright_size(p) == size for p in paths):
            return size
    except InputError:
        # Reading comes next, and names this picture together with any other broken ones.
        return DEFAULT_SIZE
    log.info("Scaling the pictures to {}x{}; --size chooses another size".format(*DEFAULT_SIZE))
    return DEFAULT_SIZE


def _separate(root: Path, splits: dict[str, Split], names: tuple[str, ...]) -> None:
    """Leave no picture in two parts, and take a test split from train if none is given."""
    for part, other in (("val", "test"), ("train", "test"), ("train", "val")):
        if part in splits and other in splits:
            kept = without(splits[part], splits[other])
            if dropped := len(splits[part]) - len(kept):
                log.warning(f"Left out {dropped:,} of the pictures in {part}: {other} has them too")
            splits[part] = kept
            if not kept and part == "val":
                del splits[part]
    needed = ["train"]
    if "test" not in splits and splits["train"]:
        splits["train"], splits["test"] = hold_out(splits["train"], TEST_SHARE)
        needed.append("test")
    for part in needed:
        if (absent := np.setdiff1d(range(len(names)), splits[part].labels)).size:
            raise InputError(
                f"{root}: the class {names[absent[0]]!r} has too few different pictures "
                "to train on some and test on others"
            )
