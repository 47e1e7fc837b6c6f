"""A stored training run: a folder with `run.json`, `weights.npz` and `model.keras`."""

import importlib.metadata
import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge import __version__
from omniflex_edge.datasets import Dataset, Preprocessing
from omniflex_edge.datasets.base import Labels
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.support.errors import InputError

RECORD_FILE, WEIGHTS_FILE, KERAS_FILE = "run.json", "weights.npz", "model.keras"


class DatasetInfo(Record):
    name: str
    kind: str
    digest: str
    train_images: int
    test_images: int
    subset: bool
    """True for part of one of the paper's datasets, whose scores are no reproduction."""
    as_published: bool
    """True for one of the paper's datasets, whole and at its own size."""

    @classmethod
    def of(cls, dataset: Dataset) -> "DatasetInfo":
        return cls(
            name=dataset.name,
            kind=dataset.kind,
            digest=dataset.digest,
            train_images=len(dataset.train),
            test_images=len(dataset.test),
            subset=dataset.subset,
            as_published=dataset.as_published,
        )


class ClassScore(Record):
    label: str
    precision: float
    recall: float
    f1: float
    support: int


class Scores(Record):
    """In per cent. `f1` is the macro average."""

    accuracy: float
    f1: float
    per_class: tuple[ClassScore, ...]

    @classmethod
    def of(cls, labels: Labels, predicted: Labels, class_names: tuple[str, ...]) -> "Scores":
        from sklearn.metrics import f1_score, precision_recall_fscore_support

        columns = precision_recall_fscore_support(
            labels, predicted, labels=range(len(class_names)), zero_division=0
        )
        return cls(
            accuracy=100 * float(np.mean(labels == predicted)),
            f1=100 * f1_score(labels, predicted, average="macro", zero_division=0),
            per_class=tuple(
                ClassScore(label=label, precision=100 * p, recall=100 * r, f1=100 * f, support=n)
                for label, p, r, f, n in zip(class_names, *columns, strict=True)
            ),
        )


class Epoch(Record):
    loss: float
    accuracy: float
    validation_accuracy: float | None
    seconds: float


class RunRecord(Document):
    KIND = "run record"

    key: str
    spec: ModelSpec
    recipe: Recipe
    dataset: DatasetInfo
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    parameters: int
    test: Scores
    history: tuple[Epoch, ...]
    kept_epoch: int
    train_seconds: float
    device: str
    versions: dict[str, str]
    weights_digest: str


@dataclass(frozen=True)
class Run:
    path: Path
    record: RunRecord
    weights: Weights

    @classmethod
    def open(cls, path: Path) -> "Run":
        if not (path / RECORD_FILE).is_file():
            raise InputError(f"{path} is not a finished run: it has no {RECORD_FILE}")
        record = RunRecord.load(path / RECORD_FILE)
        weights = Weights.load(path / WEIGHTS_FILE, record.spec)
        if weights.digest != record.weights_digest:
            raise InputError(f"{path / WEIGHTS_FILE} is not the file that this run wrote")
        return cls(path, record, weights)


def versions(*packages: str) -> dict[str, str]:
    """Our version, Python's, and those of the named packages that are installed."""
    found = {"omniflex-edge": __version__, "python": platform.python_version()}
    for package in packages:
        for distribution in importlib.metadata.distributions(name=package):
            found[package] = distribution.version
    return found
