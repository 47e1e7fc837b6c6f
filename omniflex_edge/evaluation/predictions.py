"""What `predict` reports."""

from typing import Any

from pydantic import Field

from omniflex_edge.store.formats import Format
from omniflex_edge.support.documents import Document, Record


class Prediction(Record):
    file: str
    sample: int | None = None
    """Its place in an array's file."""
    index: int = Field(alias="class")
    label: str
    probability: float
    probabilities: tuple[float, ...]
    """Of every class, by index."""
    sure: bool
    """Whether the probability reaches the threshold. If not, read the answer as "don't know"."""
    saved_input: str | None = None
    """The PNG of what the model saw, if that was asked for."""


class Predictions(Document):
    KIND = "list of predictions"

    format: Format
    threshold: float
    rows: tuple[Prediction, ...]


class SampleOutputs(Record):
    file: str
    sample: int | None
    outputs: tuple[list[Any], ...]
    """The real values of each output, in its shape without the batch."""
    saved_input: str | None = None


class RawPredictions(Document):
    KIND = "list of outputs"

    format: Format
    output_names: tuple[str, ...]
    rows: tuple[SampleOutputs, ...]


class FoundObject(Record):
    """Its box is in pixels of the upright picture, from the top left corner."""

    index: int = Field(alias="class")
    label: str
    probability: float
    left: int
    top: int
    width: int
    height: int


class PictureObjects(Record):
    file: str
    sample: int | None = None
    height: int
    width: int
    counts: dict[str, int]
    """Of each class that was found."""
    objects: tuple[FoundObject, ...]
    """Surest first."""
    saved_input: str | None = None
    saved_boxes: str | None = None
    """The PNG with the boxes drawn, if that was asked for."""


class Detections(Document):
    KIND = "list of objects"

    format: Format
    threshold: float
    rows: tuple[PictureObjects, ...]
