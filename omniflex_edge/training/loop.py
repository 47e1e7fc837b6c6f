"""The epochs of one training, which can stop after any of them and go on later."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omniflex_edge import datasets
from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import DatasetInfo, Epoch, RunRecord, versions
from omniflex_edge.store.scores import Scores
from omniflex_edge.support.errors import CheckFailedError
from omniflex_edge.support.progress import bar, log
from omniflex_edge.training.augment import augment
from omniflex_edge.training.options import run_key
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
) -> tuple[RunRecord, Weights]:
    """Train, then score the test images. A resumed training ends as an unbroken one would."""
    device = device_name()
    log.info(
        f"Training {spec.model} on {dataset.name} for {recipe.epochs} epochs, on the {device}."
    )
    trainer = Trainer(spec, recipe.seed, recipe.weight_decay)
    trained = run_epochs(trainer, recipe, dataset, resume, on_epoch)
    record = RunRecord(
        key=run_key(spec, recipe, dataset),
        spec=spec,
        recipe=recipe,
        dataset=DatasetInfo.of(dataset),
        class_names=dataset.class_names,
        preprocessing=dataset.preprocessing,
        parameters=spec.parameters,
        test=Scores.of(dataset.test.labels, trainer.classify(dataset.test), dataset.class_names),
        history=trained.history,
        kept_epoch=trained.kept_epoch,
        train_seconds=sum(epoch.seconds for epoch in trained.history),
        device=device,
        versions=versions("tensorflow", "keras", "numpy", "scikit-learn"),
        weights_digest=trained.weights.digest,
    )
    return record, trained.weights


def run_epochs(
    trainer: Trainer,
    recipe: Recipe,
    dataset: Dataset,
    resume: Checkpoint | None = None,
    on_epoch: Callable[[Checkpoint], None] | None = None,
    deadline: float = math.inf,
) -> Trained:
    """Train without looking at the test images, and leave the kept weights in `trainer`.

    To end by `deadline`, a value of `time.perf_counter`, epochs are shortened as needed. The
    learning rate still runs its whole course, which matters more than the images left out.
    """
    if recipe.name == "tuned":
        dataset = datasets.with_validation(dataset)
    history: list[Epoch] = []
    kept = trainer.weights()
    if resume:
        history, kept = list(resume.history), Weights(trainer.spec, resume.kept)
        for variable, value in zip(trainer.state, resume.state, strict=True):
            variable.assign(value)
        log.info(f"Resuming after epoch {len(history)}.")
    validation = dataset.validation if recipe.name == "tuned" else None
    for index in range(len(history), recipe.epochs):
        allowed = max(deadline - time.perf_counter(), 1e-9) / (recipe.epochs - index)
        epoch, whole = _epoch(trainer, recipe, index, dataset.train, allowed)
        if validation is not None and (whole or index == recipe.epochs - 1):
            right = float(np.mean(trainer.classify(validation) == validation.labels))
            epoch = epoch.model_copy(update={"validation_accuracy": 100 * right})
        history.append(epoch)
        if _best(history) == len(history):
            kept = trainer.weights()
        if on_epoch:
            state = [variable.numpy() for variable in trainer.state]
            on_epoch(Checkpoint(tuple(history), state, kept.arrays))
        _announce(history, recipe.epochs)
    trainer.assign(kept)
    return Trained(kept, tuple(history), _best(history))


def _epoch(
    trainer: Trainer, recipe: Recipe, index: int, images: Split, allowed: float
) -> tuple[Epoch, bool]:
    """The epoch, and whether all of it fitted into `allowed` seconds."""
    rng = np.random.default_rng([recipe.seed, index])
    count = recipe.epoch_images or len(images)
    passes = [rng.permutation(len(images)) for _ in range(math.ceil(count / len(images)))]
    order = np.concatenate(passes)[:count]
    totals, seen, late, started = np.zeros(2), 0, 0.0, time.perf_counter()
    with bar(f"epoch {index + 1}/{recipe.epochs}", count, "image") as progress:
        while seen < count and late < 1:
            batch = images[order[seen : seen + recipe.batch_size]]
            rate = learning_rate(recipe, (index + max(seen / count, late)) / recipe.epochs)
            totals += trainer.step(augment(batch.floats(), recipe, rng), batch.labels, rate, rng)
            seen += len(batch)
            progress.update(len(batch))
            late = (time.perf_counter() - started) / allowed
    seconds = time.perf_counter() - started
    loss, accuracy = totals / seen
    if not math.isfinite(loss):
        raise CheckFailedError(f"training diverged in epoch {index + 1}: try another --seed")
    epoch = Epoch(loss=loss, accuracy=100 * accuracy, validation_accuracy=None, seconds=seconds)
    return epoch, seen == count


def _best(history: list[Epoch]) -> int:
    """The number of the best epoch on validation images; the later one in a tie, or without any."""
    return max((epoch.validation_accuracy or 0, n) for n, epoch in enumerate(history, 1))[1]


def _announce(history: list[Epoch], epochs: int) -> None:
    """A line for each slow epoch, and for about five of a quick training's."""
    done, last = len(history), history[-1]
    if last.seconds > 5 or done == epochs or done % math.ceil(epochs / 5) == 0:
        validation = last.validation_accuracy
        log.info(
            f"  epoch {done}/{epochs}: loss {last.loss:.3f}, accuracy {last.accuracy:.1f}%"
            + ("" if validation is None else f", validation {validation:.1f}%")
        )
