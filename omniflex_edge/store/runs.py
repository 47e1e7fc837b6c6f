"""A stored training run: a folder with `run.json`, its weights and what it learnt from."""

import importlib.metadata
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from omniflex_edge import __version__
from omniflex_edge.datasets import Dataset, Preprocessing
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks.classify.calibration import ScoreCalibration
from omniflex_edge.tasks.classify.scores import Scores
from omniflex_edge.tasks.classify.teaching import TeacherReport
from omniflex_edge.tasks.detect.scores import DetectionScores
from omniflex_edge.tasks.model import Model, task_of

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


class Epoch(Record):
    loss: float
    accuracy: float
    validation_accuracy: float | None
    seconds: float


class PatchScore(Record):
    """A run at one of its smaller patch sizes."""

    size: int
    test: Scores
    doubt: ScoreCalibration


class RunRecord(Document):
    KIND = "run record"

    format_version: int = 2
    key: str
    spec: ModelSpec
    recipe: Recipe
    dataset: DatasetInfo
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    parameters: int
    test: Scores | DetectionScores
    history: tuple[Epoch, ...]
    kept_epoch: int
    train_seconds: float
    device: str
    versions: dict[str, str]
    weights_digest: str
    doubt: ScoreCalibration = ScoreCalibration()
    notes: tuple[str, ...] = ()
    """What must be said beside the test scores."""
    patches: tuple[PatchScore, ...] = Field((), exclude_if=lambda scores: not scores)
    """`test` and `doubt` are those of the largest size."""
    teacher: TeacherReport | None = None
    """Given if there were unlabelled pictures."""

    @property
    def accuracy(self) -> float:
        """Of a classifier, on the test images."""
        assert isinstance(self.test, Scores)
        return self.test.accuracy

    @property
    def patch_accuracy(self) -> dict[int, float]:
        """At each size, if it has several."""
        smaller = {score.size: score.test.accuracy for score in self.patches}
        return smaller and smaller | {self.spec.patch[-1]: self.accuracy}


@dataclass(frozen=True)
class Run:
    path: Path
    record: RunRecord
    weights: Weights

    def model(self) -> Model:
        record = self.record
        task = task_of(record.spec, record.class_names, record.preprocessing, record.doubt)
        return Model.trained(self.weights, task)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Run":
        path = Path(path)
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
