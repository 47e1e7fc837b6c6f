"""From a detector's bundle and pictures with boxes to a `DetectionEvaluation`."""

from typing import Literal

import numpy as np

from omniflex_edge.datasets import Dataset
from omniflex_edge.evaluation import answers, scoring
from omniflex_edge.evaluation.results import Evaluated
from omniflex_edge.graph import Floats
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.support.documents import Record
from omniflex_edge.tasks import Detect
from omniflex_edge.tasks.detect import cells
from omniflex_edge.tasks.detect.cells import LABEL, PERCENT, Objects
from omniflex_edge.tasks.detect.matching import match
from omniflex_edge.tasks.detect.scores import DetectionScores

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

Outcome = Literal["hit", "miss", "false alarm"]


class ScoredBox(Record):
    outcome: Outcome
    label: str
    probability: float | None
    """None for a miss, whose box is the label's."""
    edges: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the picture."""


class ScoredPicture(Record):
    file: str
    learnt: bool
    near_copy: bool
    boxes: tuple[ScoredBox, ...]

    def count(self, outcome: Outcome) -> int:
        return sum(box.outcome == outcome for box in self.boxes)


class DetectionThreshold(Record):
    threshold: float
    precision: float
    recall: float
    f1: float
    count_error: float


class DetectionEvaluation(Evaluated):
    KIND = "evaluation of a detector"

    task: Literal["detect"] = "detect"
    scores: DetectionScores
    """On all pictures."""
    unseen: DetectionScores | None
    """On those that are neither learnt nor near-copies, as the gates use. None without any."""
    recommended_threshold: float
    thresholds: tuple[DetectionThreshold, ...]
    label_faults: tuple[str, ...] = ()
    rows: tuple[ScoredPicture, ...]


def score(
    bundle: Bundle,
    dataset: Dataset,
    source: str,
    format: Format | None = None,
    threshold: float | None = None,
) -> DetectionEvaluation:
    """Score the test pictures of `dataset`, which was loaded from `source`."""
    task, images, names = bundle.manifest.task, dataset.test, dataset.class_names
    assert isinstance(task, Detect) and images.boxes is not None
    format = answers.choose_format(bundle, format)
    threshold = round(answers.choose_threshold(bundle, threshold), 2)
    known = scoring.Subject.of(bundle, dataset, source)
    runtime, outputs = answers.run_named(bundle, format, images.pixels())
    counted = known.unseen if known.unseen.any() else ~known.unseen
    matches, size = task.matches(outputs[counted], images[counted]), task.preprocessing.shape
    levels = {
        level: DetectionScores.of(matches, level, names)
        for level in sorted({*_THRESHOLDS, threshold, task.threshold})
    }
    rows = zip(
        known.files, known.seen, known.near, task.objects(outputs), images.boxes, strict=True
    )
    return DetectionEvaluation(
        **known.fields,
        format=format,
        runtime=runtime,
        threshold=threshold,
        recommended_threshold=task.threshold,
        scores=DetectionScores.of(task.matches(outputs, images), threshold, names),
        unseen=levels[threshold] if known.unseen.any() else None,
        thresholds=[DetectionThreshold(**dict(each)) for each in levels.values()],
        rows=[
            ScoredPicture(
                file=file,
                learnt=seen,
                near_copy=near,
                boxes=_boxes(cells.above(found, threshold), truth, size, names),
            )
            for file, seen, near, found, truth in rows
        ],
    )


def _boxes(
    found: Objects, truth: Floats, size: tuple[int, ...], names: tuple[str, ...]
) -> list[ScoredBox]:
    matched = match(found, truth, size)
    given = [
        ScoredBox(
            outcome="hit" if row >= 0 else "false alarm",
            label=names[own[LABEL]],
            probability=own[PERCENT] / 100,
            edges=edges.round(5),
        )
        for own, edges, row in zip(found, cells.edges(found, size), matched, strict=True)
    ]
    return given + [
        ScoredBox(outcome="miss", label=names[int(label)], probability=None, edges=edges)
        for label, *edges in np.delete(truth, matched[matched >= 0], 0).astype(float).round(5)
    ]
