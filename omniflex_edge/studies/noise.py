"""Accuracy under Gaussian noise: section 5.15 of the paper, and the same for the exports."""

from collections.abc import Callable, Iterator

import numpy as np

from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.graph import Floats
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.loading import RUNTIME_OF, Loadable
from omniflex_edge.studies import deployment
from omniflex_edge.studies.findings import INTEGER_FORMATS, Curve, Noise

SIGMAS = (0.0, 0.10, 0.15, 0.20, 0.25, 0.30, 0.35)
DRAWS = 5
PAPER_EPOCHS = 100
PUBLISHED = {
    "omnivig": (None, 89.4, 78.1, 62.7, 48.6, 37.5, 29.6),
    "flexivit": (None, 89.4, 78.9, 65.5, 53.4, 43.9, 34.6),
    "hybrid": (None, 88.8, 76.9, 62.5, 48.4, 37.5, 29.9),
}
"""The means of Table 15, which is on digits and has no column for clean images."""

_FEWEST_IMAGES = 100
_CHUNK = 256
_SCORES_AT_ONCE = 2**22

Predict = Callable[[Floats], Floats]


def measure(weights: Weights, dataset: Dataset, seed: int, epochs: int) -> Noise:
    """The float model sees the whole test set, and the exports an affordable first part of it."""
    test = dataset.test.shuffled(len(dataset.test))
    accuracy = accuracies(_in_float(weights), test, seed)
    curves = [Curve(format="float", activations="float32", images=len(test), accuracy=accuracy)]
    macs = weights.spec.folded_macs.total * len(SIGMAS) * DRAWS
    part = test[: max(int(deployment.AFFORDABLE_MACS / macs), _FEWEST_IMAGES)]
    with deployment.exported(weights, dataset, 1) as (folder, artifacts):
        for format in INTEGER_FORMATS:
            artifact = artifacts[format]
            session = Loadable(RUNTIME_OF[format], folder / artifact.path).open()
            accuracy, kind = accuracies(session.predict, part, seed), artifact.precision
            curves.append(
                Curve(format=format, activations=kind, images=len(part), accuracy=accuracy)
            )
    return Noise(epochs=epochs, sigmas=SIGMAS, draws=DRAWS, curves=tuple(curves))


def accuracies(predict: Predict, test: Split, seed: int) -> tuple[float, ...]:
    """At each of `SIGMAS`, averaged over the draws."""

    def accuracy(sigma: float, draw: int) -> float:
        answers = [predict(images).argmax(1) for images in corrupted(test, sigma, seed, draw)]
        return 100 * float(np.mean(np.concatenate(answers) == test.labels))

    return tuple(
        float(np.mean([accuracy(sigma, draw) for draw in range(DRAWS if sigma else 1)]))
        for sigma in SIGMAS
    )


def corrupted(test: Split, sigma: float, seed: int, draw: int) -> Iterator[Floats]:
    """The images in chunks. Every model and format of one seed meets the very same noise."""
    rng = np.random.default_rng([seed, round(sigma * 1000), draw])
    for start in range(0, len(test), _CHUNK):
        images = test[start : start + _CHUNK].floats()
        yield np.clip(images + sigma * rng.standard_normal(images.shape, np.float32), 0, 1)


def _in_float(weights: Weights) -> Predict:
    from omniflex_edge.backends.tensorflow import forward
    from omniflex_edge.backends.tensorflow.framework import tf

    tf.config.experimental.enable_tensor_float_32_execution(False)
    spec, model = weights.spec, weights.folded
    step = max(
        _SCORES_AT_ONCE // (spec.tokens * (spec.heads * spec.tokens) ** spec.has_attention), 1
    )
    run = tf.function(
        lambda images: forward.outputs(model.graph, model.arrays, images)[0],
        [tf.TensorSpec((None, *spec.input_shape))],
    )
    return lambda x: np.concatenate([run(x[i : i + step]) for i in range(0, len(x), step)])
