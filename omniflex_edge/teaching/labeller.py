"""From the teacher's features to classes: a logistic regression, which then teaches itself once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Labels
from omniflex_edge.graph import Floats

_DIMENSIONS = 128
"""With 32, hand signs and house numbers lose 3 to 4 points: the first describe the scene."""
_SURE = 0.7
"""The share of each class's model-labelled pictures, surest first, that the second fit takes."""
_UNRELATED = 0.35
"""A cosine that DINOv2's features of unrelated subjects seldom reach."""
_COPY = 0.2
"""A copy is this share as far from its original as a picture usually is from the nearest other."""
_MOST_COMPARED, _BLOCK = 4000, 1024


@dataclass(frozen=True)
class Labeller:
    belonging: NDArray[np.bool_]
    """Which of the unlabelled pictures are like some labelled one."""
    centre: Floats
    axes: Floats
    """The principal components, scaled so that the first count for more."""
    regression: Any
    classes: int

    @classmethod
    def fit(cls, known: Floats, labels: Labels, others: Floats, classes: int) -> "Labeller":
        from sklearn.linear_model import LogisticRegression

        step = len(known) // _MOST_COMPARED + 1
        belonging = _nearest(others, known[::step]) >= _least_likeness(
            known[::step], labels[::step]
        )
        rows = np.flatnonzero(belonging)
        sample = _unit(
            np.concatenate([known[::step], others[rows[:: len(rows) // _MOST_COMPARED + 1]]])
        )
        variances, axes = (
            each[..., -max(_DIMENSIONS, 2 * classes) :] for each in np.linalg.eigh(np.cov(sample.T))
        )
        axes = (axes * variances.clip(0) ** 0.25).astype(np.float32)
        made = cls(belonging, sample.mean(0), axes, LogisticRegression(C=30, max_iter=300), classes)
        if len(np.unique(labels)) < 2:
            return cls(belonging, made.centre, axes, None, classes)
        ours, theirs = made.summaries(known), made.summaries(others)[rows]
        made.regression.set_params(class_weight="balanced").fit(ours, labels)
        if len(rows):
            guesses, sure = (
                made.regression.predict(theirs),
                made.regression.predict_proba(theirs).max(1),
            )
            kept = np.zeros(len(rows), bool)
            for own in (guesses == label for label in np.unique(guesses)):
                kept |= own & (sure >= np.quantile(sure[own], 1 - _SURE))
            weights = np.r_[np.full(len(ours), 2.0), np.full(kept.sum(), 0.5)]
            both = np.concatenate([ours, theirs[kept]]), np.r_[labels, guesses[kept]]
            made.regression.set_params(C=10).fit(*both, weights)
        return made

    def summaries(self, features: Floats) -> Floats:
        """A few numbers for each picture, of unit length."""
        return _unit(np.concatenate([(x - self.centre) @ self.axes for x in _blocks(features)]))

    def chances(self, features: Floats) -> Floats:
        """Of each class. They are even if it was shown fewer than two."""
        found = np.full(
            (len(features), self.classes), 0 if self.regression else 1 / self.classes, np.float32
        )
        if self.regression and len(features):
            found[:, self.regression.classes_] = self.regression.predict_proba(
                self.summaries(features)
            )
        return found


def copies(others: Floats, originals: Floats, unrelated: Floats) -> NDArray[np.bool_]:
    """Which of `others` are far nearer to one of `originals` than `unrelated` pictures come."""
    usual = np.median(1 - _nearest(originals[:_MOST_COMPARED], unrelated[:_MOST_COMPARED]))
    return 1 - _nearest(others, originals) < _COPY * usual


def _least_likeness(known: Floats, labels: Labels) -> float:
    """Nearly all labelled pictures have a neighbour so near.

    It is lower if the classes lie far apart, since a few labelled pictures may be all too alike.
    """
    likeness = _unit(known) @ _unit(known).T
    np.fill_diagonal(likeness, -1)
    other_class = likeness.max(1, where=labels[:, None] != labels, initial=-1)
    unrelated = max(float(np.quantile(other_class, 0.25)), _UNRELATED)
    return min(float(np.quantile(likeness.max(1), 0.05)), unrelated)


def _nearest(features: Floats, others: Floats) -> Floats:
    """The cosine between each picture and the most alike of the others."""
    theirs = _unit(others).T
    return np.concatenate([(block @ theirs).max(1) for block in _blocks(features)])


def _blocks(features: Floats) -> Iterator[Floats]:
    return map(_unit, np.split(features, range(_BLOCK, len(features), _BLOCK)))


def _unit(features: Floats) -> Floats:
    rows = features.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
