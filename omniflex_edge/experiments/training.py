"""The job that trains one run."""

from collections.abc import Callable
from typing import NamedTuple

from omniflex_edge.checkpoints import Checkpoint
from omniflex_edge.datasets import Dataset
from omniflex_edge.experiments.conditions import Watch
from omniflex_edge.experiments.records import Conditions
from omniflex_edge.recipes import Recipe
from omniflex_edge.runs import RunRecord
from omniflex_edge.spec import ModelSpec
from omniflex_edge.training import store
from omniflex_edge.weights import Weights


class Trained(NamedTuple):
    """All that the caller needs to store the run, without TensorFlow."""

    record: RunRecord
    weights: Weights
    keras: bytes
    conditions: Conditions | None
    """None if the earlier epochs ran at another time."""


def train(
    spec: ModelSpec,
    recipe: Recipe,
    dataset: Dataset,
    resume: Checkpoint | None,
    on_epoch: Callable[[Checkpoint], None],
) -> Trained:
    from omniflex_edge.training import loop, trainer

    watch = Watch(trainer.device_name())
    record, weights = loop.train(spec, recipe, dataset, resume, on_epoch)
    conditions = None if resume else watch.conditions()
    return Trained(record, weights, store.keras_file(weights), conditions)
