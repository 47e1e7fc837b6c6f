"""A worker's job: train one candidate on each fold, and score it on the images held out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from omniflex_edge.backends.c.program import Program
from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.datasets.base import Labels
from omniflex_edge.exporters.images import calibration_images
from omniflex_edge.graph import Floats, softmax
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from omniflex_edge.search.mirroring import survives_mirroring
from omniflex_edge.search.results import Validation
from omniflex_edge.search.rounds import Fold, pool
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.tasks import Classify, Detect
from omniflex_edge.tasks.classify.calibration import ScoreCalibration, calibrate
from omniflex_edge.tasks.classify.scores import standard_error
from omniflex_edge.tasks.detect import matching
from omniflex_edge.tasks.detect.matching import Matches
from omniflex_edge.training.classes import image_weights
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.start import Start


@dataclass(frozen=True)
class Task:
    spec: ModelSpec
    recipe: Recipe
    folds: Sequence[Fold]
    int8: bool
    start: Start | None
    examples: Examples | None = None
    """What it learns from, in place of a fold's own images."""


@dataclass(frozen=True)
class Result:
    weights: Weights
    """Those of the last fold."""
    steps: int
    """Of the shortest fold."""
    validation: Validation | None
    train_seconds: float
    setup_seconds: float
    """Building the model and quantizing it."""
    scoring_seconds: float


def run(
    data: Dataset,
    task: Task,
    seconds: float,
    resume: Checkpoint | None = None,
    on_epoch: Callable[[Checkpoint], None] | None = None,
) -> Result:
    """Train for at most `seconds` in all. The test split of `data` is unused."""
    from omniflex_edge.training.loop import make_trainer, run_epochs

    images, started = pool(data), time.perf_counter()
    trainer = make_trainer(task.spec, task.recipe, task.examples or images, task.start)
    trainer.compile()
    untrained, steps, train_seconds, scoring_seconds = trainer.snapshot(), [], 0.0, 0.0
    setup_seconds, logits, plain, mirrored = time.perf_counter() - started, [], [], []
    for fold in task.folds:
        trainer.restore(untrained)
        train, scored = images[fold.train], images[fold.scored]
        deadline = time.perf_counter() + seconds / len(task.folds)
        trained = run_epochs(
            trainer, task.recipe, task.examples or train, None, resume, on_epoch, deadline
        )
        steps.append(int(trainer.optimizer.iterations))
        train_seconds += sum(epoch.seconds for epoch in trained.history)
        if not scored:
            continue
        finished = time.perf_counter()
        model = int8_model(trained.weights, replace(data, train=train)) if task.int8 else None
        quantized = time.perf_counter()
        floats = trainer.logits(scored)
        logits.append(_int8_logits(model, scored) if model else floats)
        if not task.spec.cells:
            plain.append(floats.argmax(1))
            flipped = Split(scored.raw[:, :, ::-1], scored.labels, scored.full_scale)
            mirrored.append(trainer.logits(flipped).argmax(1))
        setup_seconds += quantized - finished
        scoring_seconds += time.perf_counter() - quantized
    validation = None
    if logits and task.spec.cells:
        validation = judge_detector(
            Detect.of(task.spec, data.class_names).matches(logits[0], scored)
        )
    elif logits:
        labels = images.labels[np.concatenate([fold.scored for fold in task.folds])]
        safe = survives_mirroring(labels, np.concatenate(plain), np.concatenate(mirrored))
        validation = judge(np.concatenate(logits), labels, task.recipe.balance, safe)
    return Result(
        trained.weights, min(steps), validation, train_seconds, setup_seconds, scoring_seconds
    )


def judge(logits: Floats, labels: Labels, balance: bool, mirror_safe: bool) -> Validation:
    right, counted = logits.argmax(1) == labels, image_weights(labels, balance)
    score, doubt = 100 * float(counted @ right), calibrate(logits, labels)
    chances = softmax(logits / (doubt.temperature or 1))[np.arange(len(labels)), labels]
    # As if one more answer were right and one more wrong, or a perfect score would be certain.
    images = 1 / float(counted @ counted)
    return Validation(
        validation_images=len(labels),
        validation_accuracy=100 * float(right.mean()),
        balanced_accuracy=score if balance else None,
        validation_error=standard_error((score * images + 100) / (images + 2), images),
        validation_loss=-float(counted @ np.log(np.maximum(chances, 1e-9))),
        mirror_safe=mirror_safe,
        doubt=doubt,
    )


def judge_detector(matches: Matches) -> Validation:
    threshold, images = matches.best_threshold(), len(matches.support)
    score, shares = matches.f1(threshold)
    return Validation(
        validation_images=images,
        validation_f1=score,
        validation_error=matching.standard_error(shares),
        validation_loss=1 - matches.average_precision() / 100,
        mirror_safe=False,
        doubt=ScoreCalibration(threshold=threshold, validation_images=images),
    )


def int8_model(weights: Weights, data: Dataset) -> Program:
    """The very integers that the C export of these weights would hold."""
    # On products this small, threads gain nothing, and on a busy machine they lose tenfold.
    with threadpool_limits(1, "blas"):
        images = calibration_images(weights.folded.graph, data.train)[0]
        interface = (Detect if weights.spec.cells else Classify).INTERFACE
        return quantize(calibrate_on_pictures(weights.folded, images.floats()), interface)


def _int8_logits(model: Program, images: Split) -> Floats:
    with threadpool_limits(1, "blas"):
        return model.decode(model.run(images.pixels()))
