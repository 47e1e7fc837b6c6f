"""Where a model that was not trained here came from."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from omniflex_edge.graph import Graph, passes
from omniflex_edge.graph.signature import Signature
from omniflex_edge.importers.refusals import printable
from omniflex_edge.importers.source import FileFormat, Source
from omniflex_edge.support.documents import Record
from omniflex_edge.support.files import sha256


class ImportedFile(Record):
    """It stands where a trained model has its `ModelSpec`."""

    model: Literal["imported"] = "imported"
    file: str
    sha256: str
    format: FileFormat
    pixel_range: tuple[float | tuple[float, ...], float | tuple[float, ...]] | None = None
    """What the file takes for black and for white. The graph takes 0 and 1."""
    range_is_guess: bool = False
    input_shape: tuple[int, int, int]
    classes: int | None = None
    ends: Signature | None = None
    """The file's own inputs and outputs."""
    graph: Graph

    @classmethod
    def of(cls, path: Path, file: Source, graph: Graph, **more: object) -> "ImportedFile":
        own = {
            "file": printable(path.name),
            "sha256": sha256(path),
            "format": file.format,
            "ends": file.ends,
        }
        return cls.model_validate(own | {"input_shape": graph.input_shape, "graph": graph} | more)

    @cached_property
    def folded_graph(self) -> Graph:
        return passes.folded_graph(self.graph)

    @property
    def summary(self) -> str:
        return "An imported model."

    @property
    def credit(self) -> str:
        """A sentence for wherever the model goes."""
        return (
            f"The weights come from the file {self.file} (SHA-256 {self.sha256}). "
            "Their licence: not known."
        )

    @property
    def licence(self) -> None:
        return None
