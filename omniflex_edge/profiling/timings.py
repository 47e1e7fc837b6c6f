"""What `profile` reports. Times are in milliseconds per image unless a name says otherwise."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from omniflex_edge.cortexm.board.results import BoardRun
from omniflex_edge.cortexm.budget import BudgetReport
from omniflex_edge.models.paper import Published
from omniflex_edge.runtimes.base import RuntimeInfo
from omniflex_edge.runtimes.placement import Placement
from omniflex_edge.support.documents import Document, Record, Source

# A run is noisy when its passes, or the medians of its rounds, deviate by more than this share.
NOISE_LIMIT = 0.1


class Warm(Record):
    """The paper's warm protocol: a warm-up, then timed passes over `images` images."""

    images: int
    batch_size: int
    mean_ms: float
    sd_ms: float
    samples_ms: tuple[float, ...]

    @classmethod
    def of(cls, images: int, batch_size: int, samples: Sequence[float]) -> "Warm":
        return cls(
            images=images,
            batch_size=batch_size,
            mean_ms=float(np.mean(samples)),
            sd_ms=float(np.std(samples, ddof=1)),
            samples_ms=tuple(samples),
        )


class Single(Record):
    """One image a call. `round_spread` is the relative deviation of the rounds' medians."""

    p50_ms: float
    p90_ms: float
    p99_ms: float
    round_spread: float
    samples_ms: tuple[float, ...]

    @classmethod
    def of(cls, rounds: Sequence[Sequence[float]]) -> "Single":
        samples, medians = np.concatenate(rounds), [np.median(times) for times in rounds]
        p50, p90, p99 = np.percentile(samples, (50, 90, 99))
        return cls(
            p50_ms=p50,
            p90_ms=p90,
            p99_ms=p99,
            round_spread=float(np.std(medians, ddof=1) / np.mean(medians)),
            samples_ms=tuple(samples.round(6)),
        )


class Timing(Record):
    source: Source = "measured"
    runtime: RuntimeInfo
    inputs: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """The shape of each input in a whole batch."""
    dynamic_inputs: tuple[str, ...] = ()
    """The inputs of a `.tflite` file that could have other sizes than these, besides the batch."""
    warm: Warm
    unwarmed_ms: float
    """One pass over the same images, as the first work of a fresh process after loading."""
    batch1: Single | None
    """None for a file whose batch is fixed at more than one."""
    noisy: bool


class ProfileRow(Record):
    """One artifact in one runtime. None means unknown."""

    artifact: str
    model: str
    dataset: str | None
    format: str
    precision: str | None
    parameters: int | None
    """For a bundle, of the paper's layers; for a lone file, the constants it holds."""
    paper_macs: int | None
    """The paper's equation 8, which leaves out the stem and the head."""
    executed_macs: int | None
    """All convolutions and matrix products in the exported graph."""
    gmacs_per_second: float | None
    """Executed MACs over the warm time."""
    accuracy: float | None
    agreement: float | None
    timing: Timing
    published: Published | None
    """The paper's figures for this model, from Keras on a T4. They were not measured here."""
    placement: Placement | None = None
    """Where the nodes ran, for ONNX on CUDA."""


class FailedFile(Record):
    """A file that could not be read, timed or budgeted."""

    artifact: str
    step: Literal["reading", "timing", "budget"]
    cause: str

    def __str__(self) -> str:
        named = self.cause.startswith(f"{self.artifact} ")
        return self.cause if named else f"{self.artifact}: {self.cause}"


class Machine(Record):
    cpu: str
    cores: int
    gpu: str | None
    system: str
    versions: dict[str, str]


class ProfileReport(Document):
    KIND = "profile report"

    machine: Machine
    rows: tuple[ProfileRow, ...]
    budget: BudgetReport
    notes: tuple[str, ...] = ()
    failures: tuple[FailedFile, ...] = ()
    board: BoardRun | None = None
    """With `--port`, which times nothing on this machine."""

    @property
    def empty(self) -> bool:
        """Whether every file failed without even a budget."""
        return not (self.rows or self.budget.rows or self.board)
