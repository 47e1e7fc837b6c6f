"""The least that `evaluate` accepts."""

import math
from typing import NamedTuple

from omniflex_edge.evaluation.detection import DetectionEvaluation
from omniflex_edge.evaluation.results import Evaluation
from omniflex_edge.support.errors import InputError

_ROUNDING = 1e-9
_ALL_LEARNT = (
    "the model learnt from every one of these images or its near-copy, so they cannot test it"
)


class DetectionGates(NamedTuple):
    """Precision and recall hold for each class, and the others for all objects together."""

    min_f1: float | None = None
    min_map: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    max_count_error: float | None = None

    def missed(self, evaluation: DetectionEvaluation) -> tuple[str, ...]:
        if self == DetectionGates():
            return ()
        if (scores := evaluation.unseen) is None:
            return (_ALL_LEARNT,)
        shares = [
            ("F1", scores.f1, self.min_f1),
            ("mAP", scores.mean_average_precision, self.min_map),
        ]
        for own, whole in zip(scores.per_class, evaluation.scores.per_class, strict=True):
            if whole.support:
                shares.append((f"recall of {own.label}", own.recall, self.min_recall))
            if own.found or whole.support:
                shares.append((f"precision of {own.label}", own.precision, self.min_precision))
        among = " on the images that were not learnt" if evaluation.left_out else ""
        failures = [
            f"the {name}{among} is {share:.2f}%, below {least:g}%"
            for name, share, least in shares
            if least and share < least - _ROUNDING
        ]
        if (most := self.max_count_error) is not None and scores.count_error > most + _ROUNDING:
            failures.append(f"the count error{among} is {scores.count_error:.2f}, above {most:g}")
        return tuple(failures)


def parse_percent(flag: str, value: str | float | None) -> float | None:
    """`90` or `90%`. A bare `0.9` is refused, since as a per cent it would pass any model."""
    if value is None:
        return None
    text = str(value).strip()
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent <= 100:
        raise InputError(f"{flag} is a per cent from 0 to 100, not {text!r}")
    if 0 < percent < 1 and not text.endswith("%"):
        raise InputError(
            f"{flag} is a per cent: write {100 * percent:g}, or {text}% if so little is meant"
        )
    return percent


def missed(
    evaluation: Evaluation, min_accuracy: float | None, min_recall: float | None
) -> tuple[str, ...]:
    """Why the gates fail. A build sees only the exit status, so only unseen images count."""
    unseen, failures = evaluation.unseen, []
    if not (min_accuracy or min_recall):
        return ()
    if unseen is None:
        return (_ALL_LEARNT,)
    among = " on the images that were not learnt" if evaluation.left_out else ""
    if min_accuracy and unseen.accuracy < min_accuracy - _ROUNDING:
        failures.append(f"the accuracy{among} is {unseen.accuracy:.2f}%, below {min_accuracy:g}%")
    if min_recall:
        for whole, score in zip(evaluation.scores.per_class, unseen.per_class, strict=True):
            if whole.support and not score.support:
                failures.append(
                    f"every image of {score.label} was learnt or is a near-copy, "
                    "so its recall is unknown"
                )
            elif score.support and score.recall < min_recall - _ROUNDING:
                failures.append(
                    f"the recall of {score.label}{among} is {score.recall:.2f}%, "
                    f"below {min_recall:g}%"
                )
    return tuple(failures)
