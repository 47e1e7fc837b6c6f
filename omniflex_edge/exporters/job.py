"""What an exporter is given, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.models import fold
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.base import Session
from omniflex_edge.store.manifest import Package, TensorInfo, TflitePlan
from omniflex_edge.support.errors import InputError

Precision = Literal["auto", "int8", "int16", "float32"]


@dataclass(frozen=True)
class ExportOptions:
    name: str = "model"
    precision: Precision = "auto"
    max_arena: int | None = None
    target: Target | None = None
    min_agreement: float = 90.0
    warn_agreement: float = 96.0
    verify_images: int | None = None
    packages: tuple[Package, ...] = ()

    def __post_init__(self) -> None:
        for limit in (self.min_agreement, self.warn_agreement):
            if not 0 <= limit <= 100:
                raise InputError(f"an agreement is a per cent from 0 to 100, not {limit:g}")
        if self.verify_images is not None and self.verify_images < 1:
            raise InputError(f"verifying needs at least 1 image, not {self.verify_images}")


@dataclass(frozen=True)
class ExportJob:
    weights: Weights
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    calibration: Split
    held_out: Split
    """Training images that calibration has not seen, for choices that depend on accuracy."""
    test: Split
    options: ExportOptions
    folder: Path

    @classmethod
    def create(
        cls, weights: Weights, dataset: Dataset, options: ExportOptions, folder: Path
    ) -> "ExportJob":
        spec = weights.spec
        calibrating, holding = _affordable(spec, 3e10, 128, 512), _affordable(spec, 6e10, 200, 1000)
        train = dataset.train.shuffled(calibrating + holding)
        cut = min(calibrating, (len(train) + 1) // 2)
        verifying = options.verify_images or _affordable(spec, 6e10, 200, 1000)
        return cls(
            weights=weights,
            class_names=dataset.class_names,
            preprocessing=dataset.preprocessing,
            calibration=train[:cut],
            held_out=train[cut:] if cut < len(train) else train,
            test=dataset.test.shuffled(verifying),
            options=options,
            folder=folder,
        )

    @cached_property
    def model(self) -> fold.FoldedModel:
        return fold.fold(self.weights)


@dataclass(frozen=True)
class Written:
    """An artifact in the job's folder, loaded in its real runtime but not yet checked."""

    paths: tuple[str, ...]
    """The artifact itself, then any folders that go with it."""
    precision: Literal["float32", "int8", "int16"]
    input: TensorInfo
    output: TensorInfo
    session: Session
    packages: tuple[str, ...]
    """Those whose versions the manifest records."""
    name: str | None = None
    plan: TflitePlan | None = None


def _affordable(spec: ModelSpec, macs: float, least: int, most: int) -> int:
    """How many images a budget of MACs pays for."""
    return min(max(int(macs / spec.folded_macs.total), least), most)
