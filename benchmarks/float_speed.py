"""ONNX inference and a training step on the CPU, against stock Keras layers and converters.

Both sides take turns in one process, and the medians are compared. The ratios depend on the
processor, so each is printed beside its goal, and none can fail.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.exporters import floats
from omniflex_edge.graph import Network, passes
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.models import paper
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.profiling import machine
from omniflex_edge.reports.tables import Table, to_terminal
from omniflex_edge.runtimes.onnx import OnnxSession
from omniflex_edge.support.units import format_time
from omniflex_edge.tasks.classify.task import with_softmax
from omniflex_edge.training.trainer import Trainer

# By dataset, then by batch. Devices run one image at a time.
ONNX_GOALS = {"digits": {1: 1.5, 32: 1.25}, "mnist": {1: 1.5, 32: 1.25}, "cifar10": {1: 1, 32: 1}}
TRAINING_GOALS = {"mnist": 1.3, "cifar10": 1.3}

Call = Callable[[], object]


def race(theirs: Call, ours: Call, seconds: float) -> tuple[float, float]:
    """The median milliseconds of each, over at least five turns."""
    times: tuple[list[float], list[float]] = ([], [])
    theirs(), ours()
    while len(times[0]) < 5 or sum(map(sum, times)) < 1000 * seconds:
        for call, samples in zip((theirs, ours), times, strict=True):
            started = time.perf_counter()
            call()
            samples.append(1000 * (time.perf_counter() - started))
    return statistics.median(times[0]), statistics.median(times[1])


def onnx_sessions(spec: ModelSpec) -> tuple[OnnxSession, OnnxSession]:
    import tf2onnx

    network = with_softmax(Network.random(spec.graph))
    model = stock.from_network(network, spec.model)
    signature = [tf.TensorSpec(model.input_shape, name="image")]
    converted, _ = tf2onnx.convert.from_function(
        tf.function(model), signature, opset=floats.ONNX_OPSET
    )
    image, scores = TensorSpec(name="image", shape=(1, *spec.input_shape)), (1, spec.classes)
    ends = Signature(inputs=[image], outputs=[TensorSpec(name="probabilities", shape=scores)])
    folded = floats.to_onnx(passes.fold(network), ends)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "stock.onnx"), Path(folder, "folded.onnx")
        paths[0].write_bytes(converted.SerializeToString())
        paths[1].write_bytes(folded)
        return OnnxSession(paths[0]), OnnxSession(paths[1])


def training_steps(spec: ModelSpec, batch_size: int) -> tuple[Call, Call]:
    rng = np.random.default_rng(0)
    images = rng.random((batch_size, *spec.input_shape), np.float32)
    labels = rng.integers(spec.classes, size=batch_size)
    model, trainer = (
        stock.build(with_softmax(Network.random(spec.graph)).graph, spec.model),
        Trainer(spec, seed=0),
    )
    model.compile(keras.optimizers.Adam(), "sparse_categorical_crossentropy")
    return (
        lambda: model.train_on_batch(images, labels),
        lambda: trainer.step(images, labels, paper.LEARNING_RATE, rng),
    )


def main() -> None:
    tf.config.set_visible_devices([], "GPU")
    results = []
    for dataset, goals in ONNX_GOALS.items():
        spec = paper.SETUPS[dataset].spec("hybrid")
        sessions = onnx_sessions(spec)
        for batch, goal in goals.items():
            images = np.random.default_rng(0).random((batch, *spec.input_shape), np.float32)
            np.testing.assert_allclose(*(s.run(images[:2]) for s in sessions), atol=1e-4)
            times = race(*(session.prepare(images) for session in sessions), seconds=5)
            results.append(("ONNX, one thread", spec, batch, *times, goal))
    for dataset, goal in TRAINING_GOALS.items():
        setup = paper.SETUPS[dataset]
        spec = setup.spec("hybrid")
        times = race(*training_steps(spec, setup.batch_size), seconds=5)
        results.append(("training step", spec, setup.batch_size, *times, goal))

    rows = [
        (
            job,
            f"{spec.tokens} x {spec.width}",
            str(batch),
            format_time(theirs),
            format_time(ours),
            f"{theirs / ours:.2f}x",
            f"{goal:g}x" + ", not reached here" * (theirs / ours < goal),
        )
        for job, spec, batch, theirs, ours, goal in results
    ]
    here = machine.describe()
    columns = ("job", "tokens x width", ">batch", ">stock", ">ours", ">faster", "goal")
    print(to_terminal([Table(f"The hybrid on {here.cpu}, {here.cores} cores", columns, rows)]))


if __name__ == "__main__":
    main()
