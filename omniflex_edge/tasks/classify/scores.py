"""A model's scores on labelled images, and what a user must be told about them."""

import math
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import computed_field

from omniflex_edge.datasets.base import Labels
from omniflex_edge.support.documents import Record

_NAMED_CLASSES = 8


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
        classes, right = len(class_names), labels == predicted
        hits, given, support = (
            np.bincount(each, minlength=classes) for each in (labels[right], predicted, labels)
        )
        precision, recall = (100 * hits / np.maximum(count, 1) for count in (given, support))
        f1 = 200 * hits / np.maximum(given + support, 1)
        return cls(
            accuracy=100 * float(right.mean()),
            f1=f1[given + support > 0].mean(),
            per_class=tuple(
                ClassScore(label=label, precision=p, recall=r, f1=f, support=n)
                for label, p, r, f, n in zip(
                    class_names, precision, recall, f1, support, strict=True
                )
            ),
        )

    @property
    def images(self) -> int:
        return sum(score.support for score in self.per_class)

    @property
    def _present(self) -> list[ClassScore]:
        return [score for score in self.per_class if score.support]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% Wilson interval, were the images drawn independently."""
        return wilson_interval(self.accuracy, self.images)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return fmean(score.recall for score in self._present)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def guessing_accuracy(self) -> float:
        """What always answering with the commonest class would score."""
        return 100 * max(score.support for score in self.per_class) / self.images

    @computed_field  # type: ignore[prop-decorator]
    @property
    def learnt_nothing(self) -> bool:
        """Whether neither the accuracy nor the balanced accuracy is clearly above guessing."""
        present = self._present
        if len(present) < 2:
            return False
        # The mean of these recalls is as uncertain as one share of this many images.
        effective = len(present) ** 2 / sum(1 / score.support for score in present)
        return not (
            _beats(self.accuracy, self.guessing_accuracy, self.images)
            or _beats(self.balanced_accuracy, 100 / len(present), effective)
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def poor_classes(self) -> tuple[str, ...]:
        """Those with a recall of 50% or less, or under 0.7 of the others' mean. Worst first."""
        return tuple(score.label for score in self._poor)

    @property
    def _poor(self) -> list[ClassScore]:
        present = sorted(self._present, key=lambda score: score.recall)
        total, others = sum(score.recall for score in present), max(len(present) - 1, 1)
        return [
            s for s in present if s.recall <= 50 or s.recall < 0.7 * (total - s.recall) / others
        ]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Sentences that belong wherever the accuracy is shown."""
        found = []
        if self.learnt_nothing:
            found.append(f"WARNING: {self.guessing_text}. Do not ship it.")
        if poor := self._poor:
            named = ", ".join(
                f"{s.label} ({round(s.recall * s.support / 100):,} of {s.support:,} found)"
                for s in poor[:_NAMED_CLASSES]
            )
            more = len(poor) - _NAMED_CLASSES
            rest = f" and {more:,} more classes" if more > 0 else ""
            found.append(f"Warning: poor recall for {named}{rest}.")
        return tuple(found)

    @property
    def guessing_text(self) -> str:
        return (
            f"THIS MODEL IS NO BETTER THAN GUESSING. It scores {self.accuracy:.1f}% "
            f"on {self.images:,} images, where always answering with the commonest class "
            f"scores {self.guessing_accuracy:.1f}%"
        )

    @property
    def text(self) -> str:
        return f"accuracy {self.accuracy_text}"

    @property
    def accuracy_text(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.2f}% (95% interval {low:.1f} to {high:.1f})"


def wilson_interval(accuracy: float, images: float) -> tuple[float, float]:
    """The 95% interval of a share of `images`, in per cent."""
    share, spread = accuracy / 100, NormalDist().inv_cdf(0.975) ** 2 / images
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (100 * (share + spread / 2 + side * reach) / (1 + spread) for side in (-1, 1))
    return max(low, 0.0), min(high, 100.0)


def standard_error(accuracy: float, images: float) -> float:
    """Of a share of `images`, in points."""
    return math.sqrt(max(accuracy * (100 - accuracy), 0) / images)


def clearly_better(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> bool:
    """Whether `first` is right on more of the same images than chance explains, at 1 in 40.

    This is McNemar's exact test, on the images where only one of the two is right.
    """
    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return 40 * sum(math.comb(wins + losses, k) for k in range(losses + 1)) < 2 ** (wins + losses)


def _beats(score: float, guessing: float, images: float) -> bool:
    # On a handful of images nothing is significant, so halving the errors of guessing also counts.
    return score - guessing > min(2 * standard_error(guessing, images), (100 - guessing) / 2)
