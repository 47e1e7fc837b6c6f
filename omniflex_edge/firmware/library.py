"""A bundle's `c/` folder as data: everything from which its sources are generated."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from omniflex_edge.backends.c import emit
from omniflex_edge.backends.c.layout import Layout, Optimize
from omniflex_edge.backends.c.program import Program
from omniflex_edge.backends.c.text import check_prefix, templates
from omniflex_edge.store import migrations
from omniflex_edge.support.arrays import reading_arrays, save_arrays
from omniflex_edge.support.documents import Document, check_version
from omniflex_edge.tasks import AnyTask
from omniflex_edge.tasks.base import Call
from omniflex_edge.tasks.model import Model

DATA_FILE = "data/quantized.npz"
INFO_FILE = "data/library.json"
WEIGHTS_ID_DIGITS = 16
TEMPLATES = templates("omniflex_edge.firmware")
_DATA_VERSION = 3


class LibraryInfo(Document):
    KIND: ClassVar[str] = "C library description"

    format_version: int = 3
    name: str
    task: AnyTask
    summary: str = ""
    weights_id: str = Field(default="", pattern="^[0-9a-f]{0,64}$")
    """The start of the weights' digest, if that is known."""
    optimize: Optimize = "balanced"

    @classmethod
    def of(cls, model: Model, name: str, optimize: Optimize = "balanced") -> "LibraryInfo":
        weights_id = model.digest[:WEIGHTS_ID_DIGITS]
        return cls(
            name=name,
            task=model.task,
            summary=model.summary,
            weights_id=weights_id,
            optimize=optimize,
        )

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return migrations.library_info(fields)


@dataclass(frozen=True)
class Library:
    program: Program
    info: LibraryInfo

    def __post_init__(self) -> None:
        check_prefix(self.info.name)
        self.info.task.template_values(self.program)  # which checks that the two suit each other

    @property
    def source_names(self) -> tuple[str, str]:
        return f"{self.info.name}.c", f"{self.info.name}.h"

    @property
    def call(self) -> Call:
        return self.info.task.CALL.named(self.info.name)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return emit.layouts(self.program, self.info.optimize)

    def workspace_bytes(self, path: str) -> int:
        return self.layouts[path].workspace_bytes + self.info.task.reserved_bytes

    def sources(self) -> dict[str, str]:
        """The text of the source file and the header, by file name."""
        program, info, name = self.program, self.info, self.info.name
        function = info.task.render("function.c", program, name)
        header = self.render(
            "library.h",
            summary=info.summary,
            weights_id=info.weights_id,
            workspaces={path: self.workspace_bytes(path) for path in self.layouts},
            interface=info.task.render("header.h", program, name),
        )
        source = emit.source(
            program, self.layouts, name, info.summary, function, info.task.reserved_bytes
        )
        return dict(zip(self.source_names, (source, header), strict=True))

    def render(self, template: str, **values: object) -> str:
        name = self.info.name
        values["call"] = self.call
        return TEMPLATES.get_template(f"{template}.j2").render(values, name=name, NAME=name.upper())

    def save(self, folder: Path) -> None:
        save_arrays(folder / DATA_FILE, {"format_version": _DATA_VERSION, **self.program.stored()})
        self.info.save(folder / INFO_FILE)

    @classmethod
    def load(cls, folder: Path) -> "Library":
        with reading_arrays(folder / DATA_FILE, "a quantized model") as arrays:
            check_version(
                folder / DATA_FILE, version := int(arrays["format_version"]), _DATA_VERSION
            )
            program = Program.from_stored(migrations.program(arrays, version))
        return cls(program, LibraryInfo.load(folder / INFO_FILE))
