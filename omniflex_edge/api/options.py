"""The keyword arguments that several public functions share."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypedDict

from omniflex_edge import datasets
from omniflex_edge.datasets.boxes import BoxedPictures
from omniflex_edge.graph import Shape
from omniflex_edge.models.recipes import RecipeName
from omniflex_edge.models.spec import Fusion, KeepBy
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.training import sizing
from omniflex_edge.training.options import TrainOptions

PathLike = str | os.PathLike[str]
PatchSizes = int | str | Sequence[int]


class DataOptions(TypedDict, total=False):
    data_dir: PathLike | None
    size: str | tuple[int, int] | None
    gray: bool
    crop: bool


class RunOptions(DataOptions, total=False):
    """What `train` takes, and `export` and `profile` pass on to it."""

    seed: int | None
    epochs: int | None
    width: int | None
    heads: int | None
    stem: str | None
    position: bool
    recipe: RecipeName | None
    backbone: PathLike | None
    mirror: bool | None
    fusion: Fusion | None
    window: int | None
    depth: int | None
    matched: bool
    stride: int | None
    patch: PatchSizes | None
    keep: int | None
    keep_by: KeepBy | None
    unlabelled: PathLike | None
    teacher: PathLike | None
    runs_dir: PathLike | None


def load_dataset(source: PathLike, options: DataOptions) -> datasets.Dataset:
    data_dir = options.get("data_dir")
    return datasets.load(
        source if isinstance(source, str) else Path(source),
        Path(data_dir) if data_dir else None,
        size=given_size(options),
        gray=options.get("gray", False),
        crop=options.get("crop", False),
    )


def find_boxes(
    source: PathLike, options: DataOptions, known: Sequence[str] = ()
) -> BoxedPictures | None:
    found = datasets.find_boxes(source if isinstance(source, str) else Path(source), known)
    if found and options.get("crop"):
        raise InputError("--crop would cut objects off, so a detector's pictures are stretched")
    return found


def given_size(options: DataOptions) -> tuple[int, int] | None:
    size = options.get("size")
    return datasets.parse_size(size) if isinstance(size, str) else size


def small_boxes(found: BoxedPictures, options: DataOptions) -> datasets.Dataset:
    """Split for training, and with the colours that the model will take."""
    data = found.for_training
    gray = datasets.Preprocessing.for_shape((*data.input_shape[:2], 1))
    return replace(data, preprocessing=gray) if options.get("gray") else data


def load_for_training(source: PathLike, options: DataOptions) -> datasets.Dataset:
    """With boxes, if it has any."""
    if not (found := find_boxes(source, options)):
        return load_dataset(source, options)
    data = small_boxes(found, options)
    if not (size := given_size(options)):
        size = sizing.default_size(data, found.usual_size)
        log.info("Scaling the pictures to {}x{}; --size chooses another size".format(*size))
    return found.resized(data, (*size, data.preprocessing.shape[2]))


def load_for_detector(
    source: PathLike, names: Sequence[str], shape: Shape, options: DataOptions
) -> datasets.Dataset:
    """Split for training, at the size of a model that exists. Its classes are its own."""
    found = required_boxes(source, options, names)
    if given_size(options) not in (None, shape[:2]):
        raise InputError(
            f"that model takes {shape[0]}x{shape[1]} pictures, so --size cannot change"
        )
    return found.resized(found.for_training, shape)


def required_boxes(source: PathLike, options: DataOptions, names: Sequence[str]) -> BoxedPictures:
    if found := find_boxes(source, options, names):
        return found
    raise InputError(
        f"that model is a detector, and {source} has no boxes as YOLO, Pascal VOC, COCO or Edge "
        "Impulse save them"
    )


def train_options(options: RunOptions) -> TrainOptions:
    if unknown := sorted(options.keys() - RunOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {field.name: options.get(field.name) for field in fields(TrainOptions)}
    backbone = options.get("backbone")
    given["backbone"] = None if backbone in (None, "none") else str(backbone)
    given["patch"] = patch_sizes(options.get("patch"))
    return TrainOptions(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


def patch_sizes(given: PatchSizes | None) -> tuple[int, ...]:
    return tuple(whole_numbers(given, "patch sizes", "2,4", digits=4))


def whole_numbers(
    given: str | int | Iterable[int] | None, what: str, example: str, digits: int
) -> list[int]:
    """In order, and without repeats."""
    if isinstance(given, str):
        number = f"[0-9]{{1,{digits}}}"
        if not re.fullmatch(rf"\s*{number}([,\s]+{number})*[,\s]*", given):
            raise InputError(f"{given!r} is not a list of {what}: write it like {example}")
        given = map(int, re.findall(r"[0-9]+", given))
    return sorted(several(given))


def several(value: object, repeats: bool = False) -> list[Any]:
    """One name or path, or many, as a list."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(value if repeats else dict.fromkeys(value))


def check_choice(what: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise InputError(f"there is no {what} {value!r}: choose from {', '.join(choices)}")
