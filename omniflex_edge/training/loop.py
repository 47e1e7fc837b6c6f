"""The epochs of one training, which can stop after any of them and go on later."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omniflex_edge import datasets
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.datasets.base import Labels
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Floats, Weights
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import DatasetInfo, Epoch, RunRecord, versions
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar, log
from omniflex_edge.tasks.classify import empty
from omniflex_edge.tasks.classify.calibration import ScoreCalibration, calibrate
from omniflex_edge.tasks.classify.scores import Scores, standard_error
from omniflex_edge.training import classes
from omniflex_edge.training.augment import augment, cutmix
from omniflex_edge.training.options import run_key
from omniflex_edge.training.start import Start, cooled
from omniflex_edge.training.trainer import Trainer, device_name, learning_rate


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
) -> tuple[RunRecord, Weights]:
    """Train, then score the test images. A resumed training ends as an unbroken one would."""
    device = device_name()
    log.info(
        f"Training {spec.model} on {dataset.name} for {recipe.epochs} epochs, on the {device}."
    )
    data = as_trained(dataset, recipe)
    validation = data.validation if recipe.name == "tuned" else None
    trainer = make_trainer(spec, recipe, data.train, start)
    trained = run_epochs(trainer, recipe, data.train, validation, resume, on_epoch)
    doubt = ScoreCalibration()
    if validation:
        doubt = calibrate(trainer.logits(validation), validation.labels)
    weights = cooled(trained.weights, doubt.temperature)
    record = RunRecord(
        key=run_key(spec, recipe, dataset),
        spec=spec,
        recipe=recipe,
        dataset=DatasetInfo.of(dataset),
        class_names=dataset.class_names,
        preprocessing=dataset.preprocessing,
        parameters=spec.parameters,
        test=Scores.of(data.test.labels, trainer.logits(data.test).argmax(1), data.class_names),
        history=trained.history,
        kept_epoch=trained.kept_epoch,
        train_seconds=sum(epoch.seconds for epoch in trained.history),
        device=device,
        versions=versions("tensorflow", "keras", "numpy", "scikit-learn"),
        weights_digest=weights.digest,
        doubt=doubt,
    )
    return record, weights


def as_trained(dataset: Dataset, recipe: Recipe) -> Dataset:
    """The dataset with the splits that this recipe uses."""
    return datasets.with_validation(dataset) if recipe.name == "tuned" else dataset


def make_trainer(spec: ModelSpec, recipe: Recipe, images: Split, start: Start | None) -> Trainer:
    shares = classes.shares(images.labels, spec.classes, recipe)
    trainer = Trainer(spec, recipe.seed, recipe, shares)
    if start:
        trainer.assign(start)
    return trainer


def run_epochs(
    trainer: Trainer,
    recipe: Recipe,
    images: Split,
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


def _epoch(trainer: Trainer, recipe: Recipe, index: int, images: Split, allowed: float) -> Epoch:
    """As much of the epoch as fits into `allowed` seconds."""
    rng = np.random.default_rng([recipe.seed, index])
    order = classes.draw(images.labels, recipe, rng)
    count, totals, seen, late, started = len(order), np.zeros(2), 0, 0.0, time.perf_counter()
    with bar(f"epoch {index + 1}/{recipe.epochs}", count, "image") as progress:
        while seen < count and late < 1:
            batch = images[order[seen : seen + recipe.batch_size]]
            rate = learning_rate(recipe, (index + max(seen / count, late)) / recipe.epochs)
            totals += trainer.step(*_shown(batch, trainer.spec.classes, recipe, rng), rate, rng)
            seen += len(batch)
            progress.update(len(batch))
            late = (time.perf_counter() - started) / allowed
    seconds = time.perf_counter() - started
    loss, accuracy = totals / seen
    if not math.isfinite(loss):
        raise CheckFailedError(f"training diverged in epoch {index + 1}: try another --seed")
    return Epoch(loss=loss, accuracy=100 * accuracy, validation_accuracy=None, seconds=seconds)


def _shown(
    batch: Split, classes: int, recipe: Recipe, rng: np.random.Generator
) -> tuple[Floats, Labels | Floats]:
    """The batch as the recipe shows it to the model."""
    if recipe.name == "paper":
        return batch.floats(), batch.labels
    images = augment(batch.floats(), recipe, rng)
    targets: Floats = (batch.labels[:, None] == np.arange(classes)).astype(np.float32)
    if rng.random() < recipe.cutmix:
        images, targets = cutmix(images, targets, rng)
    frames = empty.for_training(recipe.empty_frames, images.shape[1:], rng)
    return np.concatenate([images, frames]), np.pad(targets, ((0, len(frames)), (0, 0)))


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
