"""`manifest.json`: what a bundle holds, how to feed it, and how it was checked."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, computed_field

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.models.origin import ImportedFile
from omniflex_edge.store import migrations
from omniflex_edge.store.formats import Format, Package
from omniflex_edge.store.runs import DatasetInfo
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.tasks import AnyTask, Classify
from omniflex_edge.tasks.classify.calibration import ScoreCalibration
from omniflex_edge.tasks.classify.empty import EmptyFrames
from omniflex_edge.tasks.model import Origin


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"):
        raise ValueError(f"{name!r} is not a path inside the bundle")
    return name


BundlePath = Annotated[str, AfterValidator(_inside)]


class TensorInfo(Record):
    """An integer stands for `(integer - zero_point) * scale`. A size of None is the batch."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None


class LayerError(Record):
    """How far an activation is from the float model's, as a per cent of its RMS."""

    layer: str
    dtype: str
    error: float


def largest_rise(errors: Sequence[LayerError]) -> LayerError:
    before = [0.0, *(layer.error for layer in errors)]
    return max(zip(errors, before, strict=False), key=lambda pair: pair[0].error - pair[1])[0]


class OutputError(Record):
    """How far one output of a raw model is from the reference's, in its real values."""

    name: str
    rms: float
    largest: float
    spread: float
    """The reference's own RMS deviation from one input to the next."""
    steps: float | None
    """The largest difference, in steps of an integer output."""

    @property
    def share(self) -> float:
        return self.rms / self.spread if self.spread else float("inf") if self.rms else 0.0


class Verification(Record):
    """The exported file in its real runtime against the float model, on test images."""

    runtime: str
    images: int
    accuracy: float | None
    """Per cent, like the next two. None where the images have no labels."""
    float_accuracy: float | None
    agreement: float | None
    """How often both give the same class, or have the same object. None for a raw model."""
    f1: float | None = None
    float_f1: float | None = None
    """These two take the accuracies' place for a detector, at its threshold and IoU 0.5."""
    max_difference: float
    """The largest difference in any probability, or in any output of a raw model."""
    passed: bool
    faults: tuple[str, ...] = ()
    """Why it did not pass."""
    reference: Literal["float", "litert", "onnxruntime"] = "float"
    """An imported file in its own runtime may take the float model's place."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the accuracy, or of a detector's F1."""
    warnings: tuple[str, ...] = ()
    """Of a model that is no better than guessing, and of classes with poor recall."""
    outputs: tuple[OutputError, ...] = ()
    layer_errors: tuple[LayerError, ...] = ()
    """Of a raw model, in running order."""


class TflitePlan(Record):
    """What the int8 TFLite exporter chose, and why."""

    activations: Literal["int8", "int16"]
    reason: str
    tiles: int
    arena_bytes: int
    target: str | None
    calibration_images: int
    layer_errors: tuple[LayerError, ...]


class Artifact(Record):
    path: BundlePath
    precision: Literal["float32", "int8", "int16"]
    """Of the widest activations. The integer formats always have int8 weights."""
    input: TensorInfo
    output: TensorInfo
    """The first of each."""
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    name: str | None = None
    """The prefix of generated C names."""
    plan: TflitePlan | None = None
    packages: dict[Package, BundlePath] = Field(default_factory=dict)
    """The folders that hold the C library in each ecosystem's layout."""
    flash_bytes: int | None = None
    """Of the C library, built for a Cortex-M4."""
    optimize: Optimize | None = None
    """Of the C library. One that does not say is balanced."""
    empty_frames: tuple[EmptyFrames, ...] = ()
    verification: Verification
    versions: dict[str, str]
    files: dict[BundlePath, str]
    """SHA-256 by path."""


class Manifest(Document):
    KIND = "bundle manifest"

    format_version: int = 3
    spec: Annotated[Origin, Field(discriminator="model")]
    """The model's origin: how it was built here, or the file that it was imported from."""
    task: AnyTask
    parameters: int
    dataset: DatasetInfo | None
    """None for an imported model that was exported without labelled data."""
    notes: tuple[str, ...] = ()
    """What must be said beside the scores, such as which images they leave out."""
    weights_digest: str
    sample_pictures: bool = False
    """Whether the samples and self-tests hold real inputs."""
    files: dict[BundlePath, str]
    """SHA-256 by path, of the files that belong to no one format."""
    artifacts: dict[Format, Artifact]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def class_names(self) -> tuple[str, ...]:
        return getattr(self.task, "class_names", ())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.task.preprocessing

    @computed_field  # type: ignore[prop-decorator]
    @property
    def doubt(self) -> ScoreCalibration | None:
        return getattr(self.task, "doubt", None)

    @property
    def classifier(self) -> Classify:
        return Classify.required(self.task)

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return migrations.manifest(fields)

    def all_files(self) -> dict[str, str]:
        files = dict(self.files)
        for artifact in self.artifacts.values():
            files |= artifact.files
        return files

    @property
    def has_names(self) -> bool:
        """False for an import whose classes were only counted, and never tried on pictures."""
        counted = self.class_names == tuple(map(str, range(len(self.class_names))))
        return not (counted and self.spec.model == "imported" and self.dataset is None)

    @property
    def faults(self) -> list[str]:
        found = (fault for each in self.artifacts.values() for fault in each.verification.faults)
        return list(dict.fromkeys(found))

    def same_model(self, other: "Manifest") -> bool:
        ours, theirs = (each.task.model_dump(exclude={"doubt"}) for each in (self, other))
        return ours == theirs and self.same_weights(other)

    def same_weights(self, other: "Manifest") -> bool:
        """An import is also known by its file, so that this holds whichever release read it."""
        a, b = self.spec, other.spec
        # The weights of an ONNX file may lie in another.
        if (
            isinstance(a, ImportedFile)
            and isinstance(b, ImportedFile)
            and a.sha256 == b.sha256
            and a.format != "onnx"
        ):
            return a.pixel_range == b.pixel_range
        return self.weights_digest == other.weights_digest
