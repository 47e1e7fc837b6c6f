"""What the teacher has to say: its score, its doubts, and which pictures to label next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import copies
from omniflex_edge.datasets.base import Labels, Pixels
from omniflex_edge.datasets.labels import MODEL_LABELLED
from omniflex_edge.evaluation import inputs
from omniflex_edge.graph import Floats
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.classify.teaching import Opinion, TeacherReport, UnlabelledCounts
from omniflex_edge.teaching.tutor import Indices, Tutor
from omniflex_edge.training.classes import image_weights

MOST_SHOWN = 24
_FOLDS = 5
_DOUBTED = 0.25
"""A label is doubted if the teacher gives it under this share of its own answer's chance."""
_ALIKE = 0.7


@dataclass(frozen=True)
class Contest:
    """The teacher against the plain model, on the same held-out labelled images."""

    images: int
    teacher: float
    plain: float
    balanced: bool

    @classmethod
    def of(
        cls, tutor: Tutor, folds: Sequence[tuple[Indices, Indices]], plain: float, balanced: bool
    ) -> "Contest":
        labels = scored_labels(tutor, folds)
        right = tutor.held_out(folds).argmax(1) == labels
        score = 100 * float(image_weights(labels, balanced) @ right)
        return cls(len(labels), score, plain, balanced)

    def announced(self) -> "Contest":
        log.info(
            f"The teacher scores {self.teacher:.1f}% on {self.images:,} held-out labelled images, "
            f"and the plain model {self.plain:.1f}%, so the model learns "
            f"{'from' if self.is_won else 'without'} it."
        )
        return self

    @property
    def is_won(self) -> bool:
        return self.teacher >= self.plain - 1e-6


@dataclass(frozen=True)
class Review:
    report: TeacherReport
    doubted: Pixels
    label_next: Pixels
    """An image for each of the report's opinions."""
    proposals: list[dict[str, object]]
    """A row for each unlabelled picture that is new to the dataset."""

    @classmethod
    def of(cls, tutor: Tutor, contest: Contest, counted: NDArray[np.bool_] | slice) -> "Review":
        """`counted` are the test images that score the model."""
        data, found, names = tutor.data, tutor.unlabelled, tutor.data.class_names
        doubted, chances = _doubted(tutor)
        files = [f"{data.name}#{index}" for index in doubted]
        if own := data.train[doubted].files:
            files = inputs.shown(own, [data.path or Path()])
        unsure, left_out = _unsure(tutor), found.left_out
        right = tutor.test_answers() == data.test.labels
        report = TeacherReport(
            teacher=tutor.teacher.name,
            used=contest.is_won,
            validation_images=contest.images,
            teacher_validation=contest.teacher,
            plain_validation=contest.plain,
            balanced=contest.balanced,
            teacher_test=100 * right[counted].mean(),
            pictures=UnlabelledCounts(
                model_labelled=len(tutor.rows),
                of_no_class=(~tutor.whole.belonging).sum(),
                test_copies=left_out["test"] + tutor.altered_copies.sum(),
                validation_copies=left_out["validation"],
                labelled_already=left_out["train"],
                repeated=left_out["repeated"],
                unreadable=left_out["unreadable"],
            ),
            model_labelled=dict(
                zip(names, np.bincount(tutor.chances.argmax(1), minlength=len(names)), strict=True)
            ),
            doubted=[
                _opinion(file, names[label], row, names)
                for file, label, row in zip(files, data.train.labels[doubted], chances, strict=True)
            ],
            label_next=[
                _opinion(found.names[tutor.rows[at]], None, tutor.chances[at], names)
                for at in unsure
            ],
        )
        shown = data.train[doubted].pixels(), found.pixels[tutor.rows[unsure]]
        return cls(report, *shown, _proposals(tutor))


def scored_labels(tutor: Tutor, folds: Sequence[tuple[Indices, Indices]]) -> Labels:
    assert tutor.data.validation
    labels = np.concatenate([tutor.data.train.labels, tutor.data.validation.labels])
    return labels[np.concatenate([scored for _, scored in folds])]


def _opinion(file: str, label: str | None, chances: Floats, names: Sequence[str]) -> Opinion:
    return Opinion(
        file=file, label=label, proposed=names[int(chances.argmax())], probability=chances.max()
    )


def _doubted(tutor: Tutor) -> tuple[Indices, Floats]:
    """Training images, and their chances by a teacher that has not seen their labels."""
    train = tutor.data.train
    numbers = np.unique(copies.ids(train), return_inverse=True)[1] % _FOLDS
    folds = [
        (np.flatnonzero(numbers != n), np.flatnonzero(numbers == n)) for n in np.unique(numbers)
    ]
    rows, chances = np.concatenate([own for _, own in folds]), tutor.held_out(folds)
    share = chances[np.arange(len(rows)), train.labels[rows]] / chances.max(1)
    worst = np.argsort(share, kind="stable")[: min((share < _DOUBTED).sum(), MOST_SHOWN)]
    return rows[worst], chances[worst]


def _unsure(tutor: Tutor) -> Indices:
    """Places in `tutor.rows`, by how near their two best classes are, without look-alikes."""
    second, best = np.sort(tutor.chances)[:, -2:].T
    order, chosen = np.argsort(best - second, kind="stable")[: 20 * MOST_SHOWN], list[int]()
    summaries = tutor.summaries(tutor.rows[order])
    for at, summary in enumerate(summaries):
        if len(chosen) < MOST_SHOWN and (summaries[chosen] @ summary < _ALIKE).all():
            chosen.append(at)
    return order[chosen]


def _proposals(tutor: Tutor) -> list[dict[str, object]]:
    """A picture of no class has no label."""
    names, given = (
        tutor.data.class_names,
        dict(zip(tutor.rows.tolist(), tutor.chances, strict=True)),
    )
    return [
        {
            "file": tutor.unlabelled.names[row],
            "label": names[given[row].argmax()] if row in given else None,
            "probability": round(float(given[row].max()), 3) if row in given else None,
            "origin": MODEL_LABELLED,
        }
        for row in np.flatnonzero(~tutor.altered_copies).tolist()
    ]
