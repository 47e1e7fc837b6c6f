"""Noise, saliency, and the watch on a timed job."""

import time

import numpy as np
import pytest

from omniflex_edge.datasets import Split
from omniflex_edge.models.spec import MODELS, ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.studies import noise, saliency, timing
from omniflex_edge.tasks.model import Model
from tests.helpers import classifying
from tests.jobs.support import python


def flat(level, count=300):
    return Split(np.full((count, 8, 8, 1), level, np.uint8), np.zeros(count, np.int64))


def corrupted(*arguments):
    return np.concatenate(list(noise.corrupted(*arguments)))


def test_noise_is_gaussian_clipped_repeatable_and_new_in_each_draw():
    images = corrupted(flat(128), 0.1, 0, 0)
    assert (images.mean(), images.std()) == pytest.approx((128 / 255, 0.1), abs=0.003)
    assert np.array_equal(images[:50], corrupted(flat(128, 50), 0.1, 0, 0))
    assert abs(np.corrcoef(images.ravel(), corrupted(flat(128), 0.1, 0, 1).ravel())[0, 1]) < 0.03
    bright = corrupted(flat(255), 0.35, 0, 0)
    assert (bright.min(), bright.max()) == (0, 1)


def test_accuracy_under_noise_follows_the_normal_distribution():
    from scipy.stats import norm

    def predict(images):
        """Right while the first pixel stays within 0.2 of its level."""
        moved = np.abs(images[:, 0, 0, 0] - 128 / 255)
        return np.stack([moved < 0.2, moved >= 0.2], 1)

    expected = [100, *(100 * (2 * norm.cdf(0.2 / sigma) - 1) for sigma in noise.SIGMAS[1:])]
    assert noise.accuracies(predict, flat(128, 1000), 0) == pytest.approx(expected, abs=2.5)


def subject(model, scale=1):
    spec = ModelSpec(model=model, input_shape=(6, 5, 3), classes=3, stem=parse_stem("8x3s1"))
    arrays = Weights.random(spec).arrays
    weights = Weights(
        spec, arrays | {name: arrays[name] * scale for name in arrays if "head" in name}
    )
    image = np.random.default_rng(1).random(spec.input_shape, np.float32)
    return saliency.SaliencySubject(
        "run",
        Model.trained(weights, classifying(weights.spec.input_shape, 3, ("a", "b", "c"))),
        "image",
        image,
    )


@pytest.mark.parametrize("model", MODELS)
def test_saliency_is_the_gradient_of_the_stock_models_probability(model):
    from omniflex_edge.backends.tensorflow import stock
    from omniflex_edge.backends.tensorflow.framework import tf

    given = subject(model)
    image = tf.constant(given.image[None])
    with tf.GradientTape() as tape:
        tape.watch(image)
        probabilities = stock.from_network(given.model.served, "stock")(image)[0]
        best = tf.reduce_max(probabilities)
    gradient = np.abs(tape.gradient(best, image)[0]).max(-1)
    found = saliency.measure(given)
    np.testing.assert_allclose(found.values, gradient / gradient.max(), atol=3e-4)
    assert found.label == "abc"[np.argmax(probabilities)]
    assert found.probability == pytest.approx(float(best), abs=1e-5)


def test_saliency_survives_a_probability_that_rounds_to_one():
    sure, surer = (saliency.measure(subject("omnivig", scale)) for scale in (1e3, 1e4))
    assert surer.probability == 1
    assert np.max(surer.values) == 1
    np.testing.assert_allclose(surer.values, sure.values, atol=1e-3)


def test_the_watch_notices_another_process(monkeypatch):
    monkeypatch.setattr(timing.machine, "_cpu", lambda: "a CPU")
    monkeypatch.setattr(timing, "_SPARE_SHARE", 0)
    with python("-S", "-c", "while True: pass"):
        watch = timing.Watch("gpu (NVIDIA T4)")
        time.sleep(0.5)
        found = watch.conditions()
    assert not found.alone and found.hardware.startswith("NVIDIA T4 with a CPU, ")


def test_the_watch_does_not_count_its_own_process(monkeypatch):
    monkeypatch.setattr(timing.machine, "_cpu", lambda: "a CPU")
    monkeypatch.setattr(timing.psutil, "cpu_count", lambda: 2)
    monkeypatch.setattr(timing.psutil, "cpu_percent", lambda: 100)
    clocks = iter([0, 0, 19, 10])  # wall and own at the start, then own and wall
    watch_time = type("time", (), dict.fromkeys(("perf_counter", "process_time"), clocks.__next__))
    monkeypatch.setattr(timing, "time", watch_time)
    found = timing.Watch("cpu").conditions()
    assert (found.alone, found.other_load) == (True, 0.1)
