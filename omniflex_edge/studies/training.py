"""The job that trains one run."""

from collections.abc import Callable
from typing import NamedTuple

from omniflex_edge.datasets import Dataset
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import RunRecord
from omniflex_edge.studies.conditions import Watch
from omniflex_edge.studies.findings import Conditions
from omniflex_edge.training import store
from omniflex_edge.training.start import Start


class TrainedRun(NamedTuple):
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
    start: Start | None,
    resume: Checkpoint | None,
    on_epoch: Callable[[Checkpoint], None],
) -> TrainedRun:
    from omniflex_edge.training import loop, trainer

    watch = Watch(trainer.device_name())
    record, weights = loop.train(spec, recipe, dataset, resume, on_epoch, start)
    conditions = None if resume else watch.conditions()
    return TrainedRun(record, weights, store.keras_file(weights), conditions)
