"""A detector's scores on labelled pictures, and what a user must be told about them."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from pydantic import computed_field

from omniflex_edge.support.documents import Record
from omniflex_edge.tasks.detect.matching import Matches, standard_error

_LEAST_F1 = 10
_NAMED_CLASSES = 8


class Counted(Record):
    """At a threshold. An object is a hit if it overlaps a real one of its class by IoU 0.5."""

    precision: float
    recall: float
    f1: float
    """These three are in per cent."""
    support: int
    """How many real objects there are."""
    found: int
    hits: int
    count_error: float
    """By how many objects a picture's count is off, on average."""
    count_bias: float
    """The same with its sign: above 0 if the model counts too many."""


class ObjectClassScore(Counted):
    label: str
    average_precision: float | None
    """In per cent at IoU 0.5, over all thresholds. None for a class without real objects."""


class DetectionScores(Counted):
    """Of all the objects together."""

    images: int
    threshold: float
    mean_average_precision: float
    """Of the classes that have real objects: mAP at IoU 0.5, in per cent."""
    f1_error: float
    """The standard error of `f1` in points, were the pictures drawn independently."""
    per_class: tuple[ObjectClassScore, ...]

    @classmethod
    def of(cls, matches: Matches, threshold: float, names: Sequence[str]) -> "DetectionScores":
        counts = (*matches.counts(threshold), matches.support)
        per_class = [
            ObjectClassScore(
                **dict(_counted(*(each[:, label] for each in counts))),
                label=name,
                average_precision=matches.average_precision(label)
                if matches.support[:, label].any()
                else None,
            )
            for label, name in enumerate(names)
        ]
        known = [c.average_precision for c in per_class if c.average_precision is not None]
        return cls(
            **dict(_counted(*(each.sum(1) for each in counts))),
            images=len(matches.support),
            threshold=threshold,
            mean_average_precision=fmean(known or [0]),
            f1_error=standard_error(matches.f1(threshold)[1]),
            per_class=per_class,
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """About the 95% interval of `f1`."""
        return max(self.f1 - 1.96 * self.f1_error, 0), min(self.f1 + 1.96 * self.f1_error, 100)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def learnt_nothing(self) -> bool:
        return self.support > 0 and self.f1 < _LEAST_F1

    @property
    def guessing_text(self) -> str:
        return (
            f"THIS MODEL FINDS NEXT TO NOTHING. Its F1 is {self.f1:.1f}% on {self.images:,} "
            f"pictures, where it finds {self.hits:,} of {self.support:,} objects"
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """Sentences that belong wherever the scores are shown."""
        if self.learnt_nothing:
            return (f"WARNING: {self.guessing_text}. Do not ship it.",)
        poor = [c for c in self.per_class if c.support and c.recall <= 50]
        named = ", ".join(
            f"{c.label} ({c.hits:,} of {c.support:,} found)" for c in poor[:_NAMED_CLASSES]
        )
        more = f" and {len(poor) - _NAMED_CLASSES:,} more classes" * (len(poor) > _NAMED_CLASSES)
        return (f"Warning: poor recall for {named}{more}.",) * bool(poor)

    @property
    def text(self) -> str:
        low, high = self.interval
        return f"F1 {self.f1:.1f}% (95% interval {low:.1f} to {high:.1f})"


def _counted(hits: NDArray[np.int64], given: NDArray[np.int64], real: NDArray[np.int64]) -> Counted:
    """From a count for each picture."""
    return Counted(
        precision=100 * hits.sum() / max(given.sum(), 1),
        recall=100 * hits.sum() / max(real.sum(), 1),
        f1=200 * hits.sum() / max(given.sum() + real.sum(), 1),
        support=real.sum(),
        found=given.sum(),
        hits=hits.sum(),
        count_error=np.abs(given - real).mean(),
        count_bias=(given - real).mean(),
    )
