"""Every function of the table operator, through every back end."""

from typing import get_args

import numpy as np
import pytest

from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.backends.tensorflow import forward, stock
from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.graph import Network, Window, ops, passes
from omniflex_edge.graph.builder import Builder
from omniflex_edge.graph.ops.table import Function
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.runtimes.tflm import TflmSession
from tests.backends.c import cases
from tests.backends.c.test_kernels import check
from tests.graph.random_graphs import random_pixels

SETTINGS = {"clip": {"alpha": -0.5, "beta": 0.7}, "power": {"alpha": 2}, "threshold": {"alpha": 0}}
POSITIVE = ("log", "reciprocal", "rsqrt", "sqrt")


def network_of(function, gains=1):
    builder = Builder((6, 5, 3))
    builder.add("first", ops.Conv(channels=10, window=Window(size=(3, 3))))
    builder.add("curve", ops.activation(function, **SETTINGS.get(function, {})))
    builder.add("second", ops.Conv(channels=7, window=Window.same(builder.shape, (3, 3))))
    builder.add("head", ops.Dense(channels=4))
    arrays = dict(Network.random(builder.graph()).arrays)
    arrays["first_bias"] = (arrays["first_bias"] + 6 * (function in POSITIVE)) * gains
    arrays["first_kernel"] = arrays["first_kernel"] * gains
    arrays["second_kernel"] = arrays["second_kernel"] / np.reshape(gains, (-1, 1))
    return Network(builder.graph(), {name: np.float32(a) for name, a in arrays.items()})


@pytest.mark.parametrize("function", get_args(Function))
def test_each_function_in_each_back_end(function, tmp_path):
    network = network_of(function)
    pixels = random_pixels(network, 64)
    images = pixels / np.float32(255)
    expected = network.predict(images)
    np.testing.assert_allclose(stock.from_network(network, "m")(images), expected, atol=1e-4)
    (found,) = forward.outputs(network.graph, network.arrays, images)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    calibration = calibrate_on_pictures(passes.fold(network), images)
    assert cases.logit_error(quantize(calibration), network, pixels) < 0.04
    (path := tmp_path / "m.tflite").write_bytes(
        lower.build(TfliteCalibration.of(calibration), 8, logits=True)
    )
    for session in (TfliteSession(path), TflmSession(path)):
        assert np.std(session.predict(images) - expected) < 0.1 * np.std(expected)


def test_the_kernels_equal_the_reference(tmp_path):
    network = network_of("swish", np.geomspace(0.3, 10, 10))
    check(cases.calibrated(network, random_pixels(network)), tmp_path / "float")
    check(quantize(cases.as_int8_file(network)), tmp_path / "int8")


def test_quiet_channels_keep_their_precision_beside_loud_ones():
    network = network_of("hard_swish", np.geomspace(0.3, 15, 10))
    pixels = random_pixels(network, 64)
    one_table = cases.logit_error(quantize(cases.as_int8_file(network)), network, pixels)
    assert cases.logit_error(cases.calibrated(network, pixels), network, pixels) < one_table / 5
