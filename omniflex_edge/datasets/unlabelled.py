"""A folder of pictures without labels, prepared for a model and kept on disk."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import copies, fingerprints, hashes, pictures, tree
from omniflex_edge.datasets.base import Dataset, ImageIds, Pixels, Split
from omniflex_edge.datasets.tree import File
from omniflex_edge.graph import Shape
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar, log

MAX_PICTURES = 200_000
_CHUNK = 256
_MOST_NAMED = 5


@dataclass(frozen=True)
class PixelFile:
    """Images end to end in a file. A memory map would come to hold them all."""

    path: Path
    shape: Shape

    def __getitem__(self, rows: NDArray[np.integer]) -> Pixels:
        images, size = np.empty((len(rows), *self.shape), np.uint8), math.prod(self.shape)
        with self.path.open("rb", buffering=0) as stream:
            for row, image in zip(rows.tolist(), images, strict=True):
                stream.seek(row * size)
                stream.readinto(image.data)
        return images


@dataclass(frozen=True)
class Unlabelled:
    """Those that are new to a dataset. Each array has a row for each of them."""

    files: list[File]
    names: list[str]
    """Each file's path, from the folder's own name on."""
    pixels: PixelFile
    originals: ImageIds
    prepared: ImageIds
    hashes: hashes.Hashes
    left_out: Counter[str]
    """By the reason: unreadable, repeated, test, validation or train."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.originals.tobytes() + self.prepared.tobytes()).hexdigest()


def find(path: Path) -> list[File]:
    if not tree.is_tree(path := path.expanduser()):
        raise InputError(f"--unlabelled takes a folder or a zip file, and {path} is neither")
    if len(files := pictures.find(path)) > MAX_PICTURES:
        raise InputError(f"{path} has {len(files):,} pictures, and the limit is {MAX_PICTURES:,}")
    return files


def read(path: Path, data: Dataset, scratch: Path) -> Unlabelled:
    """Without the dataset's own pictures, nor near-copies of those that will score a model."""
    if data.preprocessing.colour == "other":
        raise InputError(f"--unlabelled needs gray or RGB pictures, and {data.name} has neither")
    files, store = find(path), PixelFile(scratch / "pixels", data.input_shape)
    splits = {"test": data.test, "validation": data.validation, "train": data.train}
    known = {name: copies.Known(split, name != "train") for name, split in splits.items() if split}
    kept, ids, codes, broken = list[File](), dict[int, int](), [], list[str]()
    left_out = Counter[str]()
    with (
        store.path.open("wb") as stream,
        bar("Reading pictures", len(files), "picture") as progress,
    ):
        for start in range(0, len(files), _CHUNK):
            own, chunk = _read(files[start : start + _CHUNK], data, broken)
            is_new = np.ones(len(chunk), bool)
            for name, each in known.items():
                is_copy = is_new & each.has(chunk)
                left_out[name] += int(is_copy.sum())
                is_new &= ~is_copy
            pairs = zip(
                fingerprints.prepared(chunk).tolist(),
                fingerprints.original(chunk).tolist(),
                strict=True,
            )
            for at, (prepared, original) in enumerate(pairs):
                if is_new[at] and prepared in ids:
                    left_out["repeated"], is_new[at] = left_out["repeated"] + 1, False
                elif is_new[at]:
                    ids[prepared] = original
                    kept.append(own[at])
            stream.write(chunk.raw[is_new].tobytes())
            codes.append(hashes.of(chunk.raw[is_new]))
            progress.update(_CHUNK)
    if broken:
        log.warning(
            "\n  ".join([f"Skipped {len(broken):,} unreadable pictures:", *broken[:_MOST_NAMED]])
        )
    left_out["unreadable"] = len(broken)
    if not kept:
        raise InputError(
            f"each of the {len(files):,} pictures in {path} is unreadable, or in {data.name} too"
        )
    root = tree.root(path.expanduser())
    depth = len(PurePath(root.path).parts)
    names = ["/".join((root.name, *PurePath(tree.text(file)).parts[depth:])) for file in kept]
    originals, prepared_ids = (np.array(list(each), np.uint64) for each in (ids.values(), ids))
    return Unlabelled(kept, names, store, originals, prepared_ids, np.concatenate(codes), left_out)


def _read(files: list[File], data: Dataset, broken: list[str]) -> tuple[list[File], Split]:
    """A camera that loses its power leaves half a file, which should not stop the others."""
    found = {}
    for file in files:
        try:
            found[file] = pictures.read_with_fingerprint(file, data.preprocessing)
        except InputError as error:
            broken.append(tree.text(error))
    raw = np.array([pixels for pixels, _ in found.values()], np.uint8).reshape(
        -1, *data.input_shape
    )
    originals = np.array([original for _, original in found.values()], np.uint64)
    return list(found), Split(raw, np.zeros(len(raw), np.int64), originals=originals)
