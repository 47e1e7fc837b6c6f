"""What `predict` reports."""

from pydantic import Field

from omniflex_edge.store.manifest import Format
from omniflex_edge.support.documents import Document, Record


class Prediction(Record):
    file: str
    index: int = Field(alias="class")
    label: str
    probability: float
    probabilities: tuple[float, ...]
    """Of every class, by index."""


class Predictions(Document):
    KIND = "list of predictions"

    format: Format
    rows: tuple[Prediction, ...]
