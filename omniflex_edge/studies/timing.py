"""The timed jobs, training and latency, with what they ran on and whether they ran alone."""

import functools
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import psutil

from omniflex_edge.datasets import Dataset
from omniflex_edge.graph import Network
from omniflex_edge.models import paper
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.profiling import machine
from omniflex_edge.profiling.protocols import BATCH_SIZE, PASSES, WARM_UP_IMAGES, time_ms
from omniflex_edge.profiling.timings import Warm
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.runs import RunRecord
from omniflex_edge.studies.findings import Conditions, Latency
from omniflex_edge.tasks.classify.task import with_softmax
from omniflex_edge.training import store
from omniflex_edge.training.start import Start

# Other processes may use this many cores, or this share of a large machine: the study itself
# and Dask take a little.
_SPARE_CORES, _SPARE_SHARE = 0.4, 0.1


class Watch:
    """Create one before the timed work, in the process that does it."""

    def __init__(self, device: str) -> None:
        found = machine.describe()
        cpu = f"{found.cpu}, {found.cores} cores"
        self._hardware = cpu if device == "cpu" else f"{device[5:-1]} with {cpu}"
        psutil.cpu_percent()
        self._started, self._own = time.perf_counter(), time.process_time()

    def conditions(self) -> Conditions:
        cores = psutil.cpu_count() or 1
        own = (time.process_time() - self._own) / (time.perf_counter() - self._started)
        others = max(psutil.cpu_percent() / 100 * cores - own, 0)
        return Conditions(
            hardware=self._hardware,
            threads=int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or None,
            other_load=round(others, 2),
            alone=others < max(_SPARE_CORES, _SPARE_SHARE * cores),
        )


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


def latency(weights: Weights, dataset: Dataset) -> Latency:
    """The paper's section 5.4: one pass on a new model, a warm-up, then ten timed passes."""
    from omniflex_edge.runtimes.keras import KerasSession
    from omniflex_edge.training.trainer import device_name

    _start_tensorflow()
    session, images = KerasSession(with_softmax(weights.network), "cuda"), dataset.test.floats()
    whole, watch = session.prepare(images), Watch(device_name())
    unwarmed = time_ms(whole) / len(images)
    session.prepare(images[:WARM_UP_IMAGES])()
    passes = [time_ms(whole) / len(images) for _ in range(PASSES)]
    return Latency(
        warm=Warm.of(len(images), BATCH_SIZE, passes),
        unwarmed_ms=unwarmed,
        runtime=f"Keras {session.info.version} {session.info.provider}",
        conditions=watch.conditions(),
    )


@functools.cache
def _start_tensorflow() -> None:
    """The paper times right after training. So no run here pays for TensorFlow's own start."""
    from omniflex_edge.runtimes.keras import KerasSession

    network = Network.random(paper.SETUPS["digits"].spec("hybrid").graph)
    session = KerasSession(with_softmax(network), "cuda")
    session.prepare(np.zeros((1, *session.input_shape), np.float32))()
