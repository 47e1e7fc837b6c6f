"""Which of the objects that a model found are real ones, by the rule of the COCO benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph import Floats
from omniflex_edge.tasks.detect import cells
from omniflex_edge.tasks.detect.cells import LABEL, PERCENT, Objects

LEAST_OVERLAP = 0.5
_RECALLS = np.linspace(0, 1, 101)
_THRESHOLDS = np.arange(5, 96)
_SMOOTHING = 4.0
"""In points of the threshold. The very best one on a few pictures is mostly luck."""


def overlaps(first: Floats, second: Floats) -> Floats:
    """The intersection over the union (IoU) of each pair of boxes, given by their edges."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    areas = [(each[..., 2:] - each[..., :2]).prod(-1) for each in (a, b)]
    return shared / (areas[0] + areas[1] - shared)


def match(found: Objects, truth: Floats, size: tuple[int, ...]) -> NDArray[np.intp]:
    """For each object, its row of `truth`, or -1. The surest first takes its best overlap."""
    table = overlaps(cells.edges(found, size), truth[:, 1:]) * (found[:, [LABEL]] == truth[:, 0])
    # The edges are 32-bit shares, whose rounding must not decide an overlap of exactly a half.
    table[table < LEAST_OVERLAP - 1e-6] = 0
    matched = np.full(len(found), -1)
    for row in np.flatnonzero(table.any(1)):
        if table[row].any():
            matched[row] = table[row].argmax()
            table[:, matched[row]] = 0
    return matched


@dataclass(frozen=True)
class Matches:
    """The first four have an entry for each object that was found, picture by picture."""

    picture: NDArray[np.intp]
    label: NDArray[np.int64]
    percent: NDArray[np.int64]
    hit: NDArray[np.bool_]
    support: NDArray[np.int64]
    """How many real objects of each class each picture has."""

    @classmethod
    def of(
        cls, found: Sequence[Objects], truths: Sequence[Floats], size: tuple[int, ...], classes: int
    ) -> "Matches":
        rows = np.concatenate(found)
        hits = [match(ours, truth, size) >= 0 for ours, truth in zip(found, truths, strict=True)]
        return cls(
            np.repeat(np.arange(len(found)), list(map(len, found))),
            rows[:, LABEL],
            rows[:, PERCENT],
            np.concatenate(hits),
            np.array([np.bincount(truth[:, 0].astype(int), minlength=classes) for truth in truths]),
        )

    def counts(self, threshold: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The hits, and all that was found, laid out as `support` is."""
        hits, given = np.zeros((2, *self.support.shape), np.int64)
        kept = self.percent >= round(100 * threshold)
        np.add.at(given, (self.picture[kept], self.label[kept]), 1)
        np.add.at(hits, (self.picture[kept], self.label[kept]), self.hit[kept])
        return hits, given

    def f1(self, threshold: float) -> tuple[float, Floats]:
        """In per cent over all objects, and how much each picture moves it, to first order."""
        hits, given = (each.sum(1) for each in self.counts(threshold))
        both = given + self.support.sum(1)
        total = max(int(both.sum()), 1)
        score = 200 * int(hits.sum()) / total
        return score, (200 * hits - score * both) / total

    def average_precision(self, label: int | None = None) -> float:
        """In per cent, as COCO takes it at 101 recalls. Without `label`, of all objects."""
        own = (self.percent > 0) & (label is None or self.label == label)
        real = (self.support if label is None else self.support[:, label]).sum()
        hits = self.hit[own][np.argsort(-self.percent[own], kind="stable")].cumsum()
        precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
        best = np.maximum.accumulate(precision[::-1])[::-1]
        return 100 * float(best[np.searchsorted(hits / max(real, 1), _RECALLS)].mean())

    def best_threshold(self) -> float:
        """Where F1 is highest, once it is smoothed."""
        scores = np.array([self.f1(level / 100)[0] for level in _THRESHOLDS])
        weights = np.exp(-np.square((_THRESHOLDS[:, None] - _THRESHOLDS) / _SMOOTHING) / 2)
        smooth = weights @ scores / weights.sum(1)
        return round(float(np.median(_THRESHOLDS[smooth >= smooth.max() - 1e-6]))) / 100


def standard_error(shares: Floats) -> float:
    """Of an F1, or of a difference of two, from what each picture adds to it."""
    count = len(shares)
    return float(np.sqrt(np.square(shares).sum() * count / max(count - 1, 1)))
