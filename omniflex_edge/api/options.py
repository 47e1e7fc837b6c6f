"""The keyword arguments that several public functions share."""

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict

from omniflex_edge import datasets
from omniflex_edge.models.recipes import RecipeName
from omniflex_edge.models.spec import Fusion
from omniflex_edge.support.errors import InputError
from omniflex_edge.training.options import TrainOptions

PathLike = str | os.PathLike[str]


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
    runs_dir: PathLike | None


def load_dataset(source: PathLike, options: DataOptions) -> datasets.Dataset:
    data_dir, size = options.get("data_dir"), options.get("size")
    return datasets.load(
        source if isinstance(source, str) else Path(source),
        Path(data_dir) if data_dir else None,
        size=datasets.parse_size(size) if isinstance(size, str) else size,
        gray=options.get("gray", False),
        crop=options.get("crop", False),
    )


def train_options(options: RunOptions) -> TrainOptions:
    if unknown := sorted(options.keys() - RunOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {field.name: options.get(field.name) for field in fields(TrainOptions)}
    backbone = options.get("backbone")
    given["backbone"] = None if backbone in (None, "none") else str(backbone)
    return TrainOptions(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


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
