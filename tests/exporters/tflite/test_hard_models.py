"""Models on which a plain conversion fails: dead layers, uneven channels and tied classes."""

import numpy as np
import pytest

from omniflex_edge.backends.tflite import calibration, equalize, lower
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.exporters.tflite import writer
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from tests.helpers import model_of, probabilities


def weights_of(model, stem, **factors):
    """Random weights for digits, with some of them multiplied."""
    spec = ModelSpec(model=model, input_shape=(8, 8, 1), classes=10, stem=parse_stem(stem))
    arrays = Weights.random(spec).arrays
    return Weights(spec, arrays | {n: np.float32(arrays[n] * f) for n, f in factors.items()})


def difference(weights, images, bits=8):
    content = lower.build(
        calibration.TfliteCalibration.of(calibrate_on_pictures(weights.folded, images)), bits
    )
    found = TfliteClassifier(content).predict(images)
    return np.abs(found - probabilities(weights.network, images)).max()


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("factor", [0, 1e-7])
@pytest.mark.parametrize("layer", ["stem0", "stem1", "stem2"])
def test_a_dead_layer_gives_a_valid_file(digits, layer, factor, bits):
    dead = {f"{layer}_kernel": factor, f"{layer}_bias": factor}
    weights = weights_of("hybrid", "5x2s1,dw3s1,9x2s3", **dead)
    assert difference(weights, digits.train[:16].floats(), bits) < 0.04


def test_a_width_of_one_gives_a_valid_file_and_finite_errors(digits, tmp_path):
    job = ExportJob.create(
        model_of(weights_of("hybrid", "1x6s2"), digits), digits, ExportOptions(), tmp_path
    )
    written = writer.write(job)
    assert max(layer.error for layer in written.plan.layer_errors) < 200
    np.testing.assert_allclose(written.session.predict(job.test.floats()), job.expected, atol=0.02)


def test_quiet_channels_keep_their_precision(digits, monkeypatch):
    loud = np.array([30, 1, 1, 1, 1, 1, 1, 1])
    factors = {"stem0_kernel": loud, "stem0_bias": loud, "stem1_kernel": 1 / loud[:, None]}
    weights = weights_of("omnivig", "8x3s1,dw3s1,16x1s1", head_kernel=8, **factors)
    images = digits.train[:64].floats()
    equalized = difference(weights, images)
    monkeypatch.setattr(equalize, "_MAX_GAIN", 1)
    assert equalized < difference(weights, images) / 2


@pytest.mark.parametrize(("factor", "output"), [(1e-3, "logits"), (10, "probabilities")])
def test_only_tied_probabilities_give_way_to_logits(digits, tmp_path, factor, output):
    weights = weights_of("omnivig", "16x3s2", head_kernel=factor, head_bias=0)
    job = ExportJob.create(model_of(weights, digits), digits, ExportOptions(), tmp_path)
    written = writer.write(job)
    found = written.session.predict(job.test.floats())
    assert written.outputs[0].name == output
    assert np.mean(found.argmax(1) == job.expected.argmax(1)) > 0.96
    np.testing.assert_allclose(found.sum(1), 1, atol=0.03)
