"""What a study stores and reports. Scores are in per cent, latencies in milliseconds an image."""

from pathlib import PurePath
from typing import Literal, get_args

from pydantic import field_validator

from omniflex_edge.cortexm.budget import BudgetRow
from omniflex_edge.models import paper
from omniflex_edge.models.spec import ModelName
from omniflex_edge.profiling.timings import Warm
from omniflex_edge.store.runs import DatasetInfo
from omniflex_edge.support.documents import Document, Record, Source

Phase = Literal["latency", "int8", "saliency", "noise"]
PHASES: tuple[Phase, ...] = get_args(Phase)
Step = Phase | Literal["data", "training"]
IntegerFormat = Literal["c", "tflite"]
INTEGER_FORMATS: tuple[IntegerFormat, ...] = get_args(IntegerFormat)
PAPER_SEEDS = (0, 1, 2)


class Conditions(Record):
    """Where a time was taken."""

    hardware: str
    threads: int | None
    """None where the libraries chose."""
    other_load: float
    """The cores that other processes kept busy meanwhile, on average."""
    alone: bool
    """False if another job of the study, or any other real load, shared the machine."""


class Latency(Record):
    """Keras `predict()` at batch 32 over the test set, under the paper's two protocols."""

    source: Source = "measured"
    warm: Warm
    unwarmed_ms: float
    runtime: str
    conditions: Conditions


class Export(Record):
    """A run in one integer format, scored in its real runtime and costed on one part."""

    format: IntegerFormat
    activations: str
    images: int
    accuracy: float
    float_accuracy: float
    """On the same images."""
    agreement: float
    cost: BudgetRow
    version: str
    """Of the omniflex-edge that exported it."""
    patch: int | None = None
    """The size that it was fixed at, if the run has several."""


class Curve(Record):
    format: Literal["float", "c", "tflite"]
    activations: str
    images: int
    accuracy: tuple[float, ...]
    """At each level of noise, averaged over the draws."""


class Noise(Record):
    epochs: int
    """Of the model that was tested. The paper trains longer for this than for its main grid."""
    sigmas: tuple[float, ...]
    draws: int
    curves: tuple[Curve, ...]


class SaliencyMap(Record):
    image: str
    """The picture's file, or which test image it is."""
    run: str
    model: ModelName
    label: str
    """The predicted class."""
    probability: float
    picture: str
    """What the model saw, as a PNG in base64."""
    values: tuple[tuple[float, ...], ...]
    """Rows of the absolute gradient of that probability, scaled so that the largest is 1."""


class SaliencyReport(Document):
    KIND = "saliency report"

    rows: tuple[SaliencyMap, ...]


class Variant(Record):
    """What sets a run apart from the paper's models."""

    name: str
    """Its model, and the flags with which `train` makes it."""
    baseline: str
    """The name of the model that it is compared with."""
    grid_epochs: int
    """What the paper's models get in the same study. A backbone may train for fewer."""


class Entry(Record):
    """One run, with all that has been measured on it so far."""

    dataset: DatasetInfo
    model: ModelName
    seed: int
    epochs: int
    run: str
    """Its folder under `runs/`."""
    weights_digest: str
    accuracy: float
    f1: float
    parameters: int
    train_seconds: float
    device: str
    trained: Conditions | None = None
    """None for a run that was resumed, or trained outside the study."""
    latency: Latency | None = None
    int8: tuple[Export, ...] | None = None
    saliency: SaliencyMap | None = None
    noise: Noise | None = None
    variant: Variant | None = None
    patch_accuracy: dict[int, float] | None = None
    """At each patch size, if it has several."""

    @field_validator("dataset")
    @classmethod
    def _usable(cls, dataset: DatasetInfo) -> DatasetInfo:
        """The name becomes part of the figures' file names."""
        if PurePath(f"-{dataset.name}-").name != f"-{dataset.name}-" or "\0" in dataset.name:
            raise ValueError(f"{dataset.name!r} is not a dataset's name")
        if dataset.as_published and dataset.name not in paper.SETUPS:
            raise ValueError(f"{dataset.name!r} is not one of the paper's datasets")
        return dataset

    @property
    def name(self) -> str:
        return self.variant.name if self.variant else self.model

    @property
    def reproduction(self) -> bool:
        """Whether it had the paper's model, data and budget."""
        as_published = self.dataset.as_published and not self.variant
        return as_published and self.epochs == paper.SETUPS[self.dataset.name].epochs


class JobFailure(Record):
    dataset: str
    model: ModelName | None = None
    seed: int | None = None
    phase: Step
    error: str
    variant: str | None = None

    def __str__(self) -> str:
        name = self.variant or self.model
        run = f"{name} on {self.dataset}, seed {self.seed}" if name else self.dataset
        return f"{run} ({self.phase}): {self.error}"


class Stat(Record):
    mean: float
    sd: float | None
    """The sample deviation. None for one value."""


class Pooled(Record):
    """Latencies that may be averaged: from one kind of machine, with nothing else running."""

    seeds: tuple[int, ...]
    hardware: str
    threads: int | None
    runtime: str
    warm_ms: Stat
    unwarmed_ms: Stat


class Summary(Record):
    """One model on one dataset, over its seeds."""

    dataset: str
    model: ModelName
    seeds: tuple[int, ...]
    epochs: int
    reproduction: bool
    accuracy: Stat
    f1: Stat
    parameters: int
    train_seconds: Stat | None
    """None if the seeds were trained on different hardware."""
    trained_alone: bool
    """Whether every seed is known to have had its machine to itself."""
    latencies: tuple[Pooled, ...]
    """The pool with the most seeds comes first."""
    published: paper.Published | None
    """None unless this is a reproduction."""


class NoiseSummary(Record):
    dataset: str
    model: ModelName
    format: Literal["float", "c", "tflite"]
    activations: tuple[str, ...]
    seeds: tuple[int, ...]
    epochs: int
    images: int
    sigmas: tuple[float, ...]
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    """The population deviation over the seeds, as in the paper's Table 15."""
    published: tuple[float | None, ...] | None


class Comparison(Record):
    """The Wilcoxon signed-rank test of the hybrid against one baseline."""

    baseline: ModelName
    metric: Literal["f1", "accuracy"]
    over: Literal["datasets", "datasets without svhn", "runs"]
    pairs: int
    ahead: int
    """The pairs in which the hybrid scores higher."""
    w_plus: float
    w_minus: float
    p: float | None
    """Exact and two-sided. None if there are too few pairs for any outcome to be significant."""
    statement: str


class Difference(Record):
    """A variant's accuracy less its baseline's, in points, over the seeds that both have."""

    pairs: int
    ahead: int
    mean: float
    interval: tuple[float, float] | None = None
    """At 95%, with no correction."""
    p: float | None = None
    """Of a two-sided paired t-test."""
    p_holm: float | None = None
    """Corrected for the number of variants that were tested on this dataset."""
    verdict: Literal["better", "worse", "no clear difference", "too few seeds"] = "too few seeds"


class VariantSummary(Record):
    """A variant, or the paper's hybrid, on one dataset."""

    dataset: str
    name: str
    baseline: str | None
    seeds: tuple[int, ...]
    parameters: int
    accuracy: Stat
    difference: Difference | None
    """None if the baseline has not been run with any of these seeds."""
    c: Export | None
    """Of the first seed that was exported."""


class Cell(Record):
    dataset: str
    model: ModelName
    seed: int


class StudyReport(Document):
    """`study.json`. The fields up to `notes` are the study's state; the others follow from them."""

    KIND = "study"

    format_version: int = 2
    runs: tuple[Entry, ...] = ()
    """Of the paper's three models."""
    variant_runs: tuple[Entry, ...] = ()
    set_aside: tuple[Entry, ...] = ()
    """Runs with other data or another budget than their dataset was last asked for with."""
    failures: tuple[JobFailure, ...] = ()
    notes: tuple[str, ...] = ()
    summaries: tuple[Summary, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    published_comparisons: tuple[Comparison, ...] = ()
    noise: tuple[NoiseSummary, ...] = ()
    variants: tuple[VariantSummary, ...] = ()
    not_run: tuple[Cell, ...] = ()
    """Those of the paper's 72 cells that have no reproduction here."""
