"""What `evaluate` reports. Accuracies and shares are in per cent, and probabilities from 0 to 1."""

from pathlib import PurePath

from omniflex_edge.store.formats import Format
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.tasks.classify.calibration import ScoreCalibration
from omniflex_edge.tasks.classify.empty import EmptyFrames
from omniflex_edge.tasks.classify.scores import Scores


class ScoredImage(Record):
    file: str
    """For a dataset of arrays, its name and the image's position, such as `digits#12`."""
    label: str
    predicted: str
    probability: float
    """Of the predicted class."""
    learnt: bool
    """Whether the model is known to have had this image for training or validation."""
    near_copy: bool = False
    """Whether it is another image, but looks almost the same as a learnt one."""

    @property
    def unseen(self) -> bool:
        return not (self.learnt or self.near_copy)


class ScoredUnknown(Record):
    """A picture of none of the model's classes, and what the model takes it for."""

    file: str
    predicted: str
    probability: float


class ThresholdRow(Record):
    """What happens when answers with a probability below `threshold` become "don't know"."""

    threshold: float
    kept: float
    """The share of images that still get a class."""
    accuracy: float | None
    """Of those."""
    mean_probability: float | None
    """Of those. A calibrated model's is close to their accuracy."""
    strangers_passed: float | None
    """The share of the unknown pictures that still get a class."""


class ModelComparison(Record):
    """Two models on the same images, none of which either is known to have learnt, or nearly."""

    bundle: str
    format: Format
    """The baseline's, like `bundle`."""
    scores: Scores
    baseline_scores: Scores
    gained: int
    """Images that only the evaluated model gets right."""
    lost: int
    """Images that only the baseline gets right."""
    p_value: float
    """McNemar's exact test, two-sided: the chance of so uneven a count if both were as good."""


class Evaluated(Document):
    """What an evaluation says of any task."""

    bundle: str
    format: Format
    runtime: str
    dataset: str
    source: str
    """The dataset's name, or its path in a form that is never absolute."""
    class_names: tuple[str, ...]
    images: int
    learnt_images: int
    """How many of them the model is known to have had for training or validation."""
    learnt_known: bool
    """False if it may have learnt from more, as an imported model may."""
    near_copies: int
    """How many images that were not learnt look almost the same as a learnt one."""
    threshold: float
    """The bundle's, unless another was asked for."""
    failures: tuple[str, ...] = ()
    """The gates that were missed."""

    @property
    def left_out(self) -> int:
        """How many images `unseen` does not count."""
        return self.learnt_images + self.near_copies

    def short_name(self, file: str) -> str:
        """A row's file from the dataset's own folder, which stays the same when that moves."""
        path = PurePath(file)
        inside = path.is_relative_to(self.source)
        return (path.relative_to(self.source) if inside else path).as_posix()


class Evaluation(Evaluated):
    KIND = "evaluation"

    accuracy: float
    confusion: tuple[tuple[int, ...], ...]
    """A row for each true class, and a column for each predicted one."""
    scores: Scores
    """On all images, like `accuracy` and `confusion`."""
    unseen: Scores | None
    """On those that are neither learnt nor near-copies, as the gates use. None without any."""
    doubt: ScoreCalibration
    """As the bundle stores it."""
    thresholds: tuple[ThresholdRow, ...]
    empty_frames: tuple[EmptyFrames, ...]
    baseline: ModelComparison | None = None
    rows: tuple[ScoredImage, ...]
    unknown: tuple[ScoredUnknown, ...]
