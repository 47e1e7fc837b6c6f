"""The epochs of one training, which can stop after any of them and go on later."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omniflex_edge import datasets
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.models import patches
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import DatasetInfo, Epoch, PatchScore, RunRecord, versions
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar, log
from omniflex_edge.tasks import Detect
from omniflex_edge.tasks.classify.calibration import ScoreCalibration, calibrate
from omniflex_edge.tasks.classify.scores import Scores, standard_error
from omniflex_edge.tasks.detect.scores import DetectionScores
from omniflex_edge.training import classes
from omniflex_edge.training.detector import DetectorTrainer
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.learner import Learner
from omniflex_edge.training.options import run_key
from omniflex_edge.training.start import Start, cooled
from omniflex_edge.training.trainer import Trainer, device_name, learning_rate

_SLACK = 0.1
"""The share of its time by which an epoch may fall behind before it skips a batch."""


@dataclass(frozen=True)
class Trained:
    weights: Weights
    history: tuple[Epoch, ...]
    kept_epoch: int


def train(
    spec: ModelSpec,
    recipe: Recipe,
    dataset: Dataset,
    resume: Checkpoint | None = None,
    on_epoch: Callable[[Checkpoint], None] | None = None,
    start: Start | None = None,
    examples: Examples | None = None,
) -> tuple[RunRecord, Weights]:
    """Train, then score the test images. A resumed training ends as an unbroken one would.

    `examples` take the place of the dataset's training images.
    """
    device = device_name()
    log.info(
        f"Training {spec.model} on {dataset.name} for {recipe.epochs} epochs, on the {device}."
    )
    data = as_trained(dataset, recipe)
    validation = data.validation if recipe.name == "tuned" else None
    trainer = make_trainer(spec, recipe, examples or data.train, start)
    watched = None if spec.cells else validation
    trained = run_epochs(trainer, recipe, examples or data.train, watched, resume, on_epoch)
    doubt, test = _judged(trainer, data, validation)
    weights = cooled(trained.weights, doubt.temperature)
    record = RunRecord(
        key=run_key(spec, recipe, dataset),
        spec=spec,
        recipe=recipe,
        dataset=DatasetInfo.of(dataset),
        class_names=dataset.class_names,
        preprocessing=dataset.preprocessing,
        parameters=spec.parameters,
        test=test,
        history=trained.history,
        kept_epoch=trained.kept_epoch,
        train_seconds=sum(epoch.seconds for epoch in trained.history),
        device=device,
        versions=versions("tensorflow", "keras", "numpy", "scikit-learn"),
        weights_digest=weights.digest,
        doubt=doubt,
        patches=[_at_patch(weights, size, data, validation) for size in spec.patch[:-1]],
    )
    return record, weights


def _judged(
    trainer: Learner, data: Dataset, validation: Split | None
) -> tuple[ScoreCalibration, Scores | DetectionScores]:
    """The threshold from the validation images, and the scores on the test images."""
    logits, names = trainer.logits(data.test), data.class_names
    if trainer.spec.cells and validation:
        task = Detect.of(trainer.spec, names)
        threshold = task.matches(trainer.logits(validation), validation).best_threshold()
        scores = DetectionScores.of(task.matches(logits, data.test), threshold, names)
        return ScoreCalibration(threshold=threshold, validation_images=len(validation)), scores
    doubt = ScoreCalibration()
    if validation:
        doubt = calibrate(trainer.logits(validation), validation.labels)
    return doubt, Scores.of(data.test.labels, logits.argmax(1), names)


def _at_patch(weights: Weights, size: int, data: Dataset, validation: Split | None) -> PatchScore:
    fixed = patches.weights_at(weights, size)
    (trainer := Trainer(fixed.spec, seed=0)).assign(fixed)
    doubt, test = _judged(trainer, data, validation)
    return PatchScore(size=size, test=test, doubt=doubt)


def as_trained(dataset: Dataset, recipe: Recipe) -> Dataset:
    """The dataset with the splits that this recipe uses."""
    return datasets.with_validation(dataset) if recipe.name == "tuned" else dataset


def make_trainer(
    spec: ModelSpec, recipe: Recipe, images: Split | Examples, start: Start | None
) -> Learner:
    shares = classes.shares(images.labels, spec.classes, recipe)
    trainer = (
        DetectorTrainer(spec, recipe) if spec.cells else Trainer(spec, recipe.seed, recipe, shares)
    )
    if start:
        trainer.assign(start)
    return trainer


def run_epochs(
    trainer: Learner,
    recipe: Recipe,
    images: Split | Examples,
    validation: Split | None = None,
    resume: Checkpoint | None = None,
    on_epoch: Callable[[Checkpoint], None] | None = None,
    deadline: float = math.inf,
) -> Trained:
    """Train, and leave the kept weights in `trainer`.

    The last epoch is kept, unless an earlier one is better on `validation` by more than luck.

    To end by `deadline`, a value of `time.perf_counter`, epochs are shortened as needed. The
    learning rate still runs its whole course, which matters more than the images left out.
    """
    history: list[Epoch] = []
    best = trainer.weights()
    if resume:
        history, best = list(resume.history), Weights(trainer.spec, resume.kept)
        trainer.restore(resume.state)
        log.info(f"Resuming after epoch {len(history)}.")
    counted = classes.image_weights(validation.labels, recipe.balance) if validation else np.ones(1)
    for index in range(len(history), recipe.epochs):
        allowed = max(deadline - time.perf_counter(), 1e-9) / (recipe.epochs - index)
        epoch = _epoch(trainer, recipe, index, images, allowed)
        if validation:
            right = trainer.logits(validation).argmax(1) == validation.labels
            score = round(100 * float(counted @ right), 9)
            epoch = epoch.model_copy(update={"validation_accuracy": score})
        history.append(epoch)
        if _best(history) == len(history):
            best = trainer.weights()
        if on_epoch:
            on_epoch(Checkpoint(tuple(history), trainer.snapshot(), best.arrays))
        _announce(history, recipe)
    peak, last = (history[n - 1].validation_accuracy or 0 for n in (_best(history), len(history)))
    if peak - last > 2 * standard_error(last, 1 / float(counted @ counted)):
        trainer.assign(best)
        return Trained(best, tuple(history), _best(history))
    return Trained(trainer.weights(), tuple(history), len(history))


def _epoch(
    trainer: Learner, recipe: Recipe, index: int, images: Split | Examples, allowed: float
) -> Epoch:
    """As much of the epoch as fits into `allowed` seconds.

    The clock acts only by skipping batches, so an epoch with all its steps does not depend on it.
    """
    rng = np.random.default_rng([recipe.seed, index])
    order = classes.draw(images.labels, recipe, rng)
    count, size, totals, seen, at = len(order), recipe.batch_size, np.zeros(2), 0, 0
    now = started = time.perf_counter()
    end = paced_from = started + allowed
    with bar(f"epoch {index + 1}/{recipe.epochs}", count, "image") as progress:
        while at < count:
            batch = images[order[at : at + size]]
            rate = learning_rate(recipe, (index + at / count) / recipe.epochs)
            totals += trainer.learn(batch, recipe, rate, rng)
            progress.update(len(batch))
            seen, at, now = seen + len(batch), at + size, time.perf_counter()
            if now >= end:
                break
            if at == size:
                paced_from = now + _SLACK * (end - now)  # The first step may have compiled.
            elif now > paced_from:
                at = max(at, int(count * (now - paced_from) / (end - paced_from)) // size * size)
    seconds = now - started
    loss, accuracy = totals / seen
    if not math.isfinite(loss):
        raise CheckFailedError(f"training diverged in epoch {index + 1}: try another --seed")
    return Epoch(loss=loss, accuracy=100 * accuracy, validation_accuracy=None, seconds=seconds)


def _best(history: list[Epoch]) -> int:
    """The number of the best epoch on validation images; the later one in a tie, or without any."""
    return max((epoch.validation_accuracy or 0, n) for n, epoch in enumerate(history, 1))[1]


def _announce(history: list[Epoch], recipe: Recipe) -> None:
    """A line for each slow epoch, and for about five of a quick training's."""
    done, last, epochs = len(history), history[-1], recipe.epochs
    if last.seconds > 5 or done == epochs or done % math.ceil(epochs / 5) == 0:
        validation, kind = last.validation_accuracy, "balanced " * recipe.balance
        log.info(
            f"  epoch {done}/{epochs}: loss {last.loss:.3f}, accuracy {last.accuracy:.1f}%"
            + ("" if validation is None else f", {kind}validation {validation:.1f}%")
        )
