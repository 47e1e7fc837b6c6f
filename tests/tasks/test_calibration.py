import numpy as np
import pytest

from omniflex_edge.tasks.classify.calibration import calibrate


def truthful(count, classes, spread, seed=0):
    """Logits, and labels that are drawn from their own softmax."""
    rng = np.random.default_rng(seed)
    logits = spread * rng.standard_normal((count, classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("factor", [0.3, 1, 4])
def test_the_temperature_undoes_too_much_or_too_little_confidence(classes, factor):
    logits, labels = truthful(4000, classes, 2)
    assert calibrate(factor * logits, labels).temperature == pytest.approx(factor, rel=0.1)


@pytest.mark.parametrize(("count", "most"), [(4, 0.9), (50, 0.99)])
def test_a_few_right_answers_do_not_make_it_certain(count, most):
    labels = np.arange(count) % 2
    temperature = calibrate(2 * np.eye(2)[labels], labels).temperature
    assert 0.8 < 1 / (1 + np.exp(-2 / temperature)) < most


def test_the_threshold_keeps_nine_right_answers_in_ten():
    logits, labels = truthful(4000, 10, 8)
    doubt = calibrate(logits, labels)
    scaled = np.exp(logits / doubt.temperature)
    right = (scaled.max(1) / scaled.sum(1))[logits.argmax(1) == labels]
    assert np.mean(right >= doubt.threshold) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("classes", "threshold"), [(2, 0.75), (5, 0.6)])
def test_a_model_that_guesses_is_almost_never_sure(classes, threshold):
    logits, _ = truthful(500, classes, 3)
    doubt = calibrate(logits, truthful(500, classes, 3, seed=1)[1])
    scaled = np.exp(logits / doubt.temperature)
    assert doubt.threshold == threshold
    assert np.mean(scaled.max(1) / scaled.sum(1) >= threshold) < 0.05


def test_a_model_that_is_always_wrong_still_gets_a_threshold():
    assert calibrate(np.array([[9.0, 0], [0, 9]]), np.array([1, 0])).threshold == 0.75
