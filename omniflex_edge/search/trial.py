"""A worker's job: train one candidate, and score its int8 form on validation images."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.datasets.base import Labels
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.models.fold import softmax
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.checkpoints import Checkpoint

_LEAST_ABOVE_GUESSING = 20
_LEAST_PER_CLASS = 8  # fewer could never fail the test for one class


@dataclass(frozen=True)
class Result:
    weights: Weights
    steps: int
    images: int
    accuracy: float
    loss: float
    mirror_safe: bool
    train_seconds: float
    setup_seconds: float
    """Building the model and quantizing it."""
    scoring_seconds: float


def run(
    data: Dataset,
    spec: ModelSpec,
    recipe: Recipe,
    validation_images: int,
    seconds: float,
    resume: Checkpoint | None = None,
    on_epoch: Callable[[Checkpoint], None] | None = None,
) -> Result:
    """Train for at most `seconds`. `data` has a validation split, and its test split is unused."""
    from omniflex_edge.training.loop import run_epochs
    from omniflex_edge.training.trainer import Trainer

    assert data.validation is not None
    validation, started = data.validation.shuffled(validation_images), time.perf_counter()
    trainer = Trainer(spec, recipe.seed, recipe.weight_decay)
    trainer.compile()
    built = time.perf_counter()
    trained = run_epochs(trainer, recipe, data, resume, on_epoch, built + seconds)
    finished = time.perf_counter()
    model = int8_model(trained.weights, data)
    quantized = time.perf_counter()
    with threadpool_limits(1, "blas"):
        logits = reference.logits(model, validation.pixels())
    right = logits.argmax(1) == validation.labels
    chances = softmax(logits * model.logit_scale)[np.arange(len(validation)), validation.labels]
    flipped = Split(validation.raw[:, :, ::-1], validation.labels, validation.full_scale)
    mirrored_right = trainer.classify(flipped) == validation.labels
    return Result(
        weights=trained.weights,
        steps=int(trainer.optimizer.iterations),
        images=len(validation),
        accuracy=100 * float(right.mean()),
        loss=-float(np.log(chances).mean()),
        mirror_safe=survives_mirroring(validation.labels, right, mirrored_right),
        train_seconds=sum(epoch.seconds for epoch in trained.history),
        setup_seconds=built - started + quantized - finished,
        scoring_seconds=time.perf_counter() - quantized,
    )


def int8_model(weights: Weights, data: Dataset) -> QuantizedModel:
    """The very integers that the C export of these weights would hold."""
    job = ExportJob.create(weights, data, ExportOptions(), Path())
    # On products this small, threads gain nothing, and on a busy machine they lose tenfold.
    with threadpool_limits(1, "blas"):
        return quantize(job.model, job.calibration)


def survives_mirroring(
    labels: Labels, right: NDArray[np.bool_], mirrored: NDArray[np.bool_]
) -> bool:
    """Whether a model that has seen no mirrored images gets them right as often as plain ones.

    If so, left and right do not tell the classes apart. Without evidence the answer is no.
    """
    counts = np.bincount(labels)
    # A model that only guesses does as well on mirrored images, whatever they show.
    if right.sum() - counts.max() < _LEAST_ABOVE_GUESSING or counts.min() < _LEAST_PER_CLASS:
        return False
    lost, gained = (np.bincount(labels, each) for each in (right & ~mirrored, mirrored & ~right))
    # A sign test for each class, since only one may have a direction, and one for all together.
    return bool(
        np.all(lost - gained <= 2.75 * np.sqrt(lost + gained))
        and (lost - gained).sum() <= 2.5 * np.sqrt((lost + gained).sum())
    )
