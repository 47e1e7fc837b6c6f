"""A bundle's `c/` folder as data: everything from which its sources are generated."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.text import check_prefix
from omniflex_edge.datasets.base import Preprocessing
from omniflex_edge.doubt.calibration import Doubt
from omniflex_edge.support.documents import Document
from omniflex_edge.support.errors import InputError

DATA_FILE = "data/quantized.npz"
INFO_FILE = "data/library.json"
WEIGHTS_ID_DIGITS = 16


class LibraryInfo(Document):
    KIND: ClassVar[str] = "C library description"

    format_version: int = 2
    name: str
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    weights_id: str = Field(default="", pattern="^[0-9a-f]{0,64}$")
    """The start of the weights' digest. Version 1 has none."""
    doubt: Doubt = Doubt()


@dataclass(frozen=True)
class Library:
    model: QuantizedModel
    info: LibraryInfo

    def __post_init__(self) -> None:
        check_prefix(self.info.name)
        names, classes = len(self.info.class_names), self.model.spec.classes
        if names != classes:
            raise InputError(f"the model has {classes} classes, but {names} class names")

    @property
    def source_names(self) -> tuple[str, str]:
        return f"{self.info.name}.c", f"{self.info.name}.h"

    def save(self, folder: Path) -> None:
        self.model.save(folder / DATA_FILE)
        self.info.save(folder / INFO_FILE)

    @classmethod
    def load(cls, folder: Path) -> "Library":
        return cls(QuantizedModel.load(folder / DATA_FILE), LibraryInfo.load(folder / INFO_FILE))
