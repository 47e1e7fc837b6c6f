"""What a search tried, and what it chose."""

from typing import Literal

from pydantic import Field

from omniflex_edge.cortexm.budget import BudgetRow
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.store.runs import DatasetInfo
from omniflex_edge.store.scores import Scores
from omniflex_edge.support.documents import Document, Record, Source


class Limits(Record):
    """The tighter of what the part has and what the user allows."""

    ram_bytes: int
    flash_bytes: int
    latency_ms: float | None
    """For the slow end of a model's range."""
    mhz: float


class Footprint(Record):
    """The C library on the target."""

    ram_bytes: int
    flash_bytes: int
    instructions: int
    latency_ms: tuple[float, float]
    source: Source
    """Of the first three. Latency is always estimated from the instructions."""


class Miss(Record):
    """A model that is over the limits."""

    spec: ModelSpec
    cost: Footprint
    reasons: tuple[str, ...]


class Trial(Record):
    """One candidate trained once, and its int8 form scored on validation images."""

    key: str
    round: int
    spec: ModelSpec
    recipe: Recipe
    cost: Footprint
    steps: int
    """Those taken, which are fewer than the recipe's if time ran short."""
    cut_short: bool
    train_seconds: float
    validation_images: int
    validation_accuracy: float
    """Per cent."""
    validation_loss: float
    mirror_safe: bool
    """Whether the model does as well on mirrored validation images."""
    weights_digest: str = Field(pattern="^[0-9a-f]{64}$")


class AttentionVerdict(Record):
    """The best models with and without attention, in the last round that trained both kinds."""

    round: int
    accuracy_with: float
    accuracy_without: float
    noise: float
    """The standard error of their difference, in points, were they scored on separate images."""
    verdict: Literal["pays", "does not pay"]


class Winner(Record):
    bundle: str
    trial: Trial
    budget: BudgetRow
    """The bundle's C library under emulation."""
    test: Scores
    """The bundle's C library, compiled for this machine, on every test image."""


class FitReport(Document):
    KIND = "fit report"

    key: str
    """Equal for two searches with the same data, candidates and options."""
    dataset: DatasetInfo
    target: Target
    limits: Limits
    winner: Winner | None = None
    closest: Miss | None = None
    """Given if nothing fits."""
    attention: AttentionVerdict | None = None
    """None unless models both with and without attention were trained."""
    shapes_costed: int
    shapes_pruned: int
    trials: tuple[Trial, ...] = ()
    rejected: tuple[Miss, ...] = ()
    """Models that fitted by the estimate, but not under emulation."""
    failures: tuple[str, ...] = ()
    cut_short: bool = False
    """Whether the time limit shortened or left out any training."""
    time_limit_seconds: float
    seconds: float
    """The wall time of the command that finished the search."""
    versions: dict[str, str]


def label(spec: ModelSpec) -> str:
    """A model as the options of `train` that build it."""
    heads = f" --heads {spec.heads}" * spec.has_attention
    return f"{spec.model} --stem {spec.stem_text}{heads}{' --position' * spec.position}"
