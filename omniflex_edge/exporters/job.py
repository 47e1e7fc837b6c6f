"""What an exporter is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.exporters.images import Inputs, calibration_images, verification_count
from omniflex_edge.graph import Floats
from omniflex_edge.quantize.calibration import Calibration
from omniflex_edge.runtimes.base import Session
from omniflex_edge.runtimes.flat import FlatSession
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.formats import Package
from omniflex_edge.store.manifest import LayerError, TensorInfo, TflitePlan
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks.base import Samples
from omniflex_edge.tasks.model import Model

Precision = Literal["auto", "int8", "int16", "float32"]
_SAMPLES = 8


@dataclass(frozen=True)
class ExportOptions:
    name: str = "model"
    precision: Precision = "auto"
    max_arena: int | None = None
    target: Target | None = None
    min_agreement: float | None = None
    warn_agreement: float = 96.0
    verify_images: int | None = None
    packages: tuple[Package, ...] = ()
    logits: bool = False
    requantize: bool = False
    sample_pictures: bool = False
    allow_poor: bool = False
    optimize: Optimize = "balanced"

    def __post_init__(self) -> None:
        for limit in (self.min_agreement, self.warn_agreement):
            if limit is not None and not 0 <= limit <= 100:
                raise InputError(f"an agreement is a per cent from 0 to 100, not {limit:g}")
        if self.verify_images is not None and self.verify_images < 1:
            raise InputError(f"verifying needs at least 1 image, not {self.verify_images}")


@dataclass(frozen=True)
class Provenance:
    """What is known of a model besides its weights."""

    fingerprints: Fingerprints | None = None
    """None stands for the training and validation images of the dataset at hand."""
    tflite: bytes | None = None
    """The int8 file from which it was imported."""
    bundle: Bundle | None = None
    """The bundle from which it was read."""
    oracle: Callable[[Floats], Floats] | None = None
    """Any other file in its own runtime, which gives what the float formats should."""


@dataclass(frozen=True)
class ExportJob:
    model: Model
    calibration: Split
    held_out: Split
    """Training images that calibration has not seen, for choices that depend on accuracy."""
    test: Split
    options: ExportOptions
    folder: Path
    provenance: Provenance = field(default_factory=Provenance)
    kept: Bundle | None = None
    """A bundle of this model whose C library is to stay as it is."""

    @classmethod
    def create(
        cls, model: Model, dataset: Dataset | Inputs, options: ExportOptions, folder: Path
    ) -> "ExportJob":
        graph = model.folded.graph
        test = dataset.test.shuffled(options.verify_images or verification_count(graph))
        if isinstance(dataset, Inputs):
            return cls(model, dataset.train, test, test, options, folder)
        return cls(model, *calibration_images(graph, dataset.train), test, options, folder)

    @cached_property
    def samples(self) -> Samples:
        """The inputs that go into the bundle and its self-tests, the most telling first."""
        if self.options.sample_pictures:
            own = self.test[:_SAMPLES]
            return np.resize(
                own.pixels() if own.raw.dtype == np.uint8 else own.raw,
                (_SAMPLES, *own.raw.shape[1:]),
            )
        return self.model.task.made_up(self.model.folded, _SAMPLES)

    @cached_property
    def calibrated(self) -> Calibration:
        return self.model.task.calibrate(self.model.folded, self.calibration.floats())

    @property
    def reference(self) -> Literal["float", "litert", "onnxruntime"]:
        """What gives `expected`."""
        if not (self.provenance.tflite or self.provenance.oracle):
            return "float"
        return "onnxruntime" if getattr(self.model.origin, "format", "") == "onnx" else "litert"

    @cached_property
    def expected(self) -> Floats:
        """The test inputs' answers, by which the integer formats are judged."""
        if self.provenance.tflite:
            return open_tflite(self.provenance.tflite, self.model.task).predict(self.test.floats())
        if self.provenance.oracle:
            return self.provenance.oracle(self.test.floats())
        return self.model.task.finish(self.model.folded.predict(self.test.floats()))


@dataclass(frozen=True)
class Written:
    """An artifact in the job's folder, loaded in its real runtime but not yet checked."""

    paths: tuple[str, ...]
    """The artifact itself, then any folders that go with it."""
    precision: Literal["float32", "int8", "int16"]
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    session: Session
    packages: tuple[str, ...]
    """Those whose versions the manifest records."""
    name: str | None = None
    plan: TflitePlan | None = None
    layer_errors: Callable[[], tuple[LayerError, ...]] = tuple
    """Called only if they are to be shown."""
    flash_bytes: int | None = None
    optimize: Optimize | None = None

    @classmethod
    def in_float(cls, job: ExportJob, path: Path, session: Session, *packages: str) -> "Written":
        ends = job.model.ends
        inputs, outputs = (
            [
                TensorInfo(name=name, shape=(session.fixed_batch, *end.sample), dtype="float32")
                for name, end in zip(*pair, strict=True)
            ]
            for pair in zip(ends.identifiers, (ends.inputs, ends.outputs), strict=True)
        )
        return cls((path.name,), "float32", inputs, outputs, FlatSession(session, ends), packages)
