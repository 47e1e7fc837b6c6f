"""What `predict` is given, and a picture of what the model then sees."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image

from omniflex_edge.datasets import Preprocessing, frames, pictures, tree
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.datasets.checks import check_shape
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import shown_path, write_bytes
from omniflex_edge.support.progress import log

_RAW_SUFFIXES = (".bin", ".raw", ".rgb", ".rgb565", ".yuv")
_LAYOUT_NEEDED = "a raw frame needs --frame-format, --frame-width and --frame-height"


class FrameLayout(NamedTuple):
    format: str
    width: int
    height: int
    stride: int | None


def frame_layout(
    format: str | None, width: int | None, height: int | None, stride: int | None
) -> FrameLayout | None:
    """None if the files are pictures."""
    if (format, width, height, stride) == (None,) * 4:
        return None
    if format is None or width is None or height is None:
        raise InputError(_LAYOUT_NEEDED)
    return FrameLayout(format, width, height, stride)


def read(
    paths: Sequence[Path], preprocessing: Preprocessing, layout: FrameLayout | None = None
) -> tuple[list[tree.File], Pixels]:
    """The files at or under `paths`, and the model's input for each."""
    find = pictures.find if layout is None else _find_frames
    files = [file for path in paths for file in find(path)]
    check_shape("the pictures", preprocessing.shape, len(files))
    if layout:
        return files, np.stack([_read_frame(file, layout, preprocessing) for file in files])
    try:
        return files, pictures.read_all(files, preprocessing)
    except InputError as error:
        if any(tree.suffix(file) in _RAW_SUFFIXES for file in files):
            raise InputError(f"{error}; {_LAYOUT_NEEDED}") from None
        raise


def shown(files: Iterable[object], given: Sequence[Path]) -> list[str]:
    """Each file as a report names it: from the `given` path that it was found at or under."""
    paths = [path.expanduser() for path in given]
    # Only paths that end alike can be confused, and comparing all with all would be slow.
    alike = defaultdict(list)
    for path in paths:
        alike[path.name].append(path)
    roots = {PurePath(tree.text(p)): tree.text(shown_path(p, alike[p.name])) for p in paths}
    names = []
    for file in map(PurePath, map(tree.text, files)):
        root = next((each for each in (file, *file.parents) if each in roots), None)
        name = (
            PurePath(roots[root], file.relative_to(root))
            if root
            else PurePath(shown_path(str(file)))
        )
        names.append(name.as_posix())
    return names


def size_of(file: tree.File, layout: FrameLayout | None) -> tuple[int, int]:
    return (layout.height, layout.width) if layout else pictures.upright_size(file)


def whole(file: tree.File, layout: FrameLayout | None) -> Pixels:
    """In RGB, at its own size."""
    prepared = Preprocessing.for_shape((*size_of(file, layout), 3))
    return _read_frame(file, layout, prepared) if layout else pictures.read(file, prepared)


def save(
    files: Sequence[tree.File], pixels: Iterable[Pixels], place: Path, flag: str = "--save-input"
) -> list[Path]:
    """Write a PNG for each file: to `place` if that names one, or else into it."""
    if place.suffix.lower() != ".png":
        # The number keeps apart files of one name from different folders.
        digits = len(str(len(files)))
        targets = [
            place / f"{number:0{digits}}-{PurePath(file.name).stem[:50]}.png"
            for number, file in enumerate(files, 1)
        ]
    elif len(files) == 1:
        targets = [place]
    else:
        raise InputError(f"there are {len(files):,} pictures, so {flag} must name a folder")
    given = {file.resolve() for file in files if isinstance(file, Path)}
    for target in targets:
        if target.resolve() in given:
            raise InputError(f"{flag} would overwrite {target}, which is among the pictures")
    for target, image in zip(targets, pixels, strict=True):
        stream = io.BytesIO()
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(stream, "png")
        write_bytes(target, stream.getvalue())
    log.info(f"Saved {'what the model saw' if flag == '--save-input' else 'the boxes'} in {place}.")
    return targets


def _find_frames(path: Path) -> list[tree.File]:
    if not tree.is_tree(path):
        return [path]
    if not (files := [file for file in tree.root(path).walk() if not tree.is_picture(file)]):
        raise InputError(f"{path} holds no raw frames")
    return files


def _read_frame(file: tree.File, layout: FrameLayout, preprocessing: Preprocessing) -> Pixels:
    with tree.opened(file, pictures.MAX_PICTURE_BYTES) as stream:
        content = stream.read()
    try:
        return frames.from_frame(content, *layout, preprocessing)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
