"""What a search tried, and what it chose."""

from typing import Literal

from pydantic import Field

from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.cortexm.budget import BudgetRow
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.store.runs import DatasetInfo
from omniflex_edge.support.documents import Document, Record, Source
from omniflex_edge.tasks.classify.calibration import ScoreCalibration
from omniflex_edge.tasks.classify.empty import EmptyFrames
from omniflex_edge.tasks.classify.scores import Scores
from omniflex_edge.tasks.classify.teaching import TeacherReport
from omniflex_edge.tasks.detect.scores import DetectionScores


class Limits(Record):
    """What the user allows of the part, or else what leaves room for the rest of the firmware."""

    ram_bytes: int
    flash_bytes: int
    latency_ms: float | None
    """For the slow end of a model's range."""
    mhz: float
    frame: str | None = None
    """The camera's frame whose conversion every cost includes."""


class Footprint(Record):
    """The C library on the target."""

    ram_bytes: int
    flash_bytes: int
    instructions: int
    cycles: int | None = None
    """At zero wait states, on the cores for which they are counted."""
    latency_ms: tuple[float, float]
    source: Source
    """Of all but the latency, which is always estimated from the counts."""


class Miss(Record):
    """A model that is over the limits."""

    spec: ModelSpec
    cost: Footprint
    reasons: tuple[str, ...]


class Validation(Record):
    """How a model did on images that it had not learnt."""

    validation_images: int
    validation_accuracy: float | None = None
    """Per cent. None for a detector."""
    validation_f1: float | None = None
    """A detector's, at IoU 0.5 and at the threshold that these same images chose."""
    balanced_accuracy: float | None = None
    """The classes' mean recall. Given if they are uneven, and then it decides."""
    validation_error: float | None = None
    """The standard error of whichever decides, in points."""
    validation_loss: float
    """The cross entropy. For a detector, what the average precision of all objects lacks of 1."""
    mirror_safe: bool
    """Whether the model does as well on mirrored validation images."""
    doubt: ScoreCalibration = ScoreCalibration()

    @property
    def score(self) -> float:
        scores = self.validation_f1, self.balanced_accuracy, self.validation_accuracy
        return next(score for score in scores if score is not None)


class Trial(Validation):
    """One candidate trained in one round."""

    key: str
    round: int
    spec: ModelSpec
    recipe: Recipe
    cost: Footprint
    steps: int
    """Those taken in each fold, which are fewer than the recipe's if time ran short."""
    cut_short: bool
    train_seconds: float
    weights_digest: str = Field(pattern="^[0-9a-f]{64}$")
    folds: int = 1
    """How many times it was trained, each time with other images held out."""
    int8: bool = True
    """Whether the validation figures are the quantized model's."""
    refit: bool = False
    """If so, it learnt from every image, and the validation figures are its last trial's."""


class AttentionVerdict(Record):
    """The best models with and without attention, in the last round that trained both kinds."""

    round: int
    accuracy_with: float
    accuracy_without: float
    noise: float
    """The standard error of their difference, in points, were they scored on separate images."""
    verdict: Literal["pays", "does not pay"]
    """The winner has attention exactly if it pays."""


class Winner(Record):
    bundle: str
    trial: Trial
    budget: BudgetRow
    """The bundle's C library under emulation."""
    test: Scores | DetectionScores
    """The C library's bit-exact NumPy reference, on every test image."""
    empty_frames: tuple[EmptyFrames, ...] = ()
    optimize: Optimize = "balanced"

    @property
    def accuracy(self) -> float:
        """Of a classifier."""
        assert isinstance(self.test, Scores)
        return self.test.accuracy


class FitReport(Document):
    KIND = "fit report"

    format_version: int = 2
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
    teacher: TeacherReport | None = None
    """Given if there were unlabelled pictures."""
    shapes_costed: int
    shapes_pruned: int
    trials: tuple[Trial, ...] = ()
    rejected: tuple[Miss, ...] = ()
    """Models that fitted by the estimate, but not under emulation."""
    failures: tuple[str, ...] = ()
    cross_validated: bool = False
    notes: tuple[str, ...] = ()
    """What was left out of the search, and why the winner leaves a limit unspent."""
    cut_short: bool = False
    """Whether the time limit shortened or left out any training."""
    time_limit_seconds: float
    seconds: float
    """The wall time of the command that finished the search."""
    versions: dict[str, str]

    @property
    def detects(self) -> bool:
        return self.dataset.kind == "boxes"


def label(spec: ModelSpec) -> str:
    """A model as the options of `train` that build it."""
    heads = f" --heads {spec.heads}{spec.variant_text}" * spec.has_attention
    trunk = f"--backbone {spec.backbone}" if spec.backbone else f"--stem {spec.stem_text}"
    if cells := spec.cells:
        height, width, _ = spec.input_shape
        trunk += f" --size {height}x{width} --stride {cells.stride} --width {cells.width}"
    return f"{spec.model} {trunk}{heads}{' --position' * spec.position}"
