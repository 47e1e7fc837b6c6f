"""The job that times one run as section 5.4 of the paper does."""

import functools
import time
from collections.abc import Callable

import numpy as np

from omniflex_edge.datasets import Dataset
from omniflex_edge.graph import Network
from omniflex_edge.models import paper
from omniflex_edge.models.weights import Weights
from omniflex_edge.profiling.protocols import BATCH_SIZE, PASSES, WARM_UP_IMAGES
from omniflex_edge.profiling.timings import Warm
from omniflex_edge.studies.conditions import Watch
from omniflex_edge.studies.findings import Latency
from omniflex_edge.tasks.classify.task import with_softmax


def measure(weights: Weights, dataset: Dataset) -> Latency:
    """One pass on a model that has never predicted, a warm-up, then ten timed passes."""
    from omniflex_edge.runtimes.keras import KerasSession
    from omniflex_edge.training.trainer import device_name

    _start_tensorflow()
    session, images = KerasSession(with_softmax(weights.network), "cuda"), dataset.test.floats()
    whole, watch = session.prepare(images), Watch(device_name())
    unwarmed = _milliseconds(whole) / len(images)
    session.prepare(images[:WARM_UP_IMAGES])()
    passes = [_milliseconds(whole) / len(images) for _ in range(PASSES)]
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

    session = KerasSession(
        with_softmax(Network.random(paper.SETUPS["digits"].spec("hybrid").graph)), "cuda"
    )
    session.prepare(np.zeros((1, *session.input_shape), np.float32))()


def _milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000
