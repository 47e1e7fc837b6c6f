"""The paper's recipes (Tables 4 and 5) and published results (Tables 6 to 13)."""

import csv
from functools import cache
from importlib import resources
from typing import NamedTuple

from omniflex_edge.models.spec import ModelName, ModelSpec, Shape
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.support.documents import Record

LEARNING_RATE = 1e-3


class Setup(NamedTuple):
    """One dataset as the paper trains on it."""

    input_shape: Shape
    classes: int
    stem: str
    batch_size: int
    epochs: int
    train_images: int
    test_images: int
    dropout: float = 0.0

    def spec(self, model: ModelName) -> ModelSpec:
        return ModelSpec(
            model=model,
            input_shape=self.input_shape,
            classes=self.classes,
            stem=parse_stem(self.stem),
            dropout=self.dropout,
        )


SETUPS = {
    "digits": Setup((8, 8, 1), 10, "32x3s1", 32, 30, 1437, 360),
    "usps": Setup((16, 16, 1), 10, "32x3s1", 64, 50, 7291, 2007),
    "mnist": Setup((28, 28, 1), 10, "32x3s1", 64, 10, 60000, 10000),
    "fashion-mnist": Setup((28, 28, 1), 10, "64x3s1", 64, 15, 60000, 10000),
    "svhn": Setup((32, 32, 3), 10, "64x3s1", 128, 15, 73257, 26032),
    "cifar10": Setup((32, 32, 3), 10, "64x3s1", 128, 30, 50000, 10000),
    "cifar100": Setup((32, 32, 3), 100, "128x3s1", 64, 15, 50000, 10000, dropout=0.3),
    "stl10": Setup((96, 96, 3), 10, "32x7s4", 64, 30, 5000, 8000),
}


class Published(Record):
    """A row of the paper's results: means and deviations over three seeds, on an NVIDIA T4.

    The times are Keras `predict()` at batch 32, divided by the number of test images.
    """

    dataset: str
    model: ModelName
    accuracy: float
    accuracy_sd: float
    f1: float
    f1_sd: float
    t4_warm_ms: float
    t4_warm_sd: float
    t4_unwarmed_ms: float
    train_s: float
    train_sd: float
    params: int


@cache
def results() -> dict[tuple[str, str], Published]:
    """All 24 rows, by dataset and model."""
    text = resources.files("omniflex_edge.models").joinpath("paper_results.csv").read_text()
    rows = [Published.model_validate(row) for row in csv.DictReader(text.splitlines())]
    return {(row.dataset, row.model): row for row in rows}


def published(dataset: str, spec: ModelSpec) -> Published | None:
    """The paper's row, if it trained this very architecture on this dataset."""
    setup = SETUPS.get(dataset)
    if setup is None:
        return None
    training_only = {"dropout", "normalized"}
    own = setup.spec(spec.model).model_dump(exclude=training_only)
    if own != spec.model_dump(exclude=training_only):
        return None
    return results()[dataset, spec.model]
