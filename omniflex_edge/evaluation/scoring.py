"""From a bundle and labelled images to an `Evaluation`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Dataset, tree
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.evaluation import answers, inputs
from omniflex_edge.evaluation.results import Evaluation, ScoredImage, ScoredUnknown, ThresholdRow
from omniflex_edge.models.weights import Floats
from omniflex_edge.store import fingerprints
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.support.files import shown_path
from omniflex_edge.tasks.classify.scores import Scores

_THRESHOLDS = (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class UnknownPictures:
    """Pictures of none of the model's classes."""

    files: Sequence[str]
    pixels: Pixels


NO_UNKNOWN = UnknownPictures((), np.empty((0, 0, 0, 0), np.uint8))


@dataclass(frozen=True)
class Subject:
    """The test images of a dataset, and which of them a model has learnt."""

    files: Sequence[str]
    seen: NDArray[np.bool_]
    near: NDArray[np.bool_]
    fields: dict[str, Any]
    """Those of an evaluation that follow from these."""

    @classmethod
    def of(cls, bundle: Bundle, dataset: Dataset, source: str) -> "Subject":
        images, root = dataset.test, Path(source).expanduser()
        memory = fingerprints.recall(bundle.path, bundle.manifest, dataset)
        seen, near = memory.seen(images), memory.near(images)
        files = [f"{dataset.name}#{index}" for index in range(len(images))]
        fields = {
            "bundle": tree.text(shown_path(bundle.path)),
            "dataset": dataset.name,
            "source": source if dataset.kind == "paper" else inputs.shown([root], [root])[0],
            "class_names": dataset.class_names,
            "images": len(images),
            "learnt_images": int(seen.sum()),
            "learnt_known": memory.complete,
            "near_copies": int(near.sum()),
        }
        return cls(
            inputs.shown(images.files, [root]) if images.files else files, seen, near, fields
        )

    @property
    def unseen(self) -> NDArray[np.bool_]:
        return ~(self.seen | self.near)


def score(
    bundle: Bundle,
    dataset: Dataset,
    source: str,
    format: Format | None = None,
    threshold: float | None = None,
    unknown: UnknownPictures = NO_UNKNOWN,
) -> Evaluation:
    """Score the test images of `dataset`, which was loaded from `source`."""
    images, names = dataset.test, dataset.class_names
    format = answers.choose_format(bundle, format)
    threshold = answers.choose_threshold(bundle, threshold)
    known = Subject.of(bundle, dataset, source)
    unseen = known.unseen
    found = answers.examine(bundle, format, images, unknown.pixels, threshold)
    labels, predicted = images.labels, found.probabilities.argmax(1)
    highest = found.probabilities.max(1)
    scores = Scores.of(labels, predicted, names)
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, predicted), 1)
    counted = unseen if unseen.any() else ~unseen
    return Evaluation(
        **known.fields,
        format=format,
        runtime=found.runtime,
        accuracy=scores.accuracy,
        confusion=confusion.tolist(),
        scores=scores,
        unseen=Scores.of(labels[unseen], predicted[unseen], names) if unseen.any() else None,
        doubt=bundle.manifest.doubt,
        threshold=threshold,
        thresholds=tuple(
            _threshold_row(level, highest[counted], (predicted == labels)[counted], found.unknown)
            for level in sorted({*_THRESHOLDS, threshold})
            # The highest probability is never below that of a guess.
            if level in (0, threshold) or level > 1 / len(names)
        ),
        empty_frames=found.empty_frames,
        rows=tuple(
            ScoredImage(
                file=file,
                label=names[labels[index]],
                predicted=names[predicted[index]],
                probability=highest[index],
                learnt=bool(known.seen[index]),
                near_copy=bool(known.near[index]),
            )
            for index, file in enumerate(known.files)
        ),
        unknown=tuple(
            ScoredUnknown(file=file, predicted=names[row.argmax()], probability=row.max())
            for file, row in zip(unknown.files, found.unknown, strict=True)
        ),
    )


def _threshold_row(
    threshold: float, highest: Floats, right: NDArray[np.bool_], unknown: Floats
) -> ThresholdRow:
    kept = highest >= threshold
    return ThresholdRow(
        threshold=threshold,
        kept=100 * kept.mean(),
        accuracy=100 * right[kept].mean() if kept.any() else None,
        mean_probability=highest[kept].mean() if kept.any() else None,
        strangers_passed=100 * np.mean(unknown.max(1) >= threshold) if len(unknown) else None,
    )
