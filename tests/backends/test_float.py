"""Random graphs through every float back end. The integer ones take the same graphs."""

import numpy as np
import pytest

from omniflex_edge.backends.tensorflow import forward, stock
from omniflex_edge.exporters import floats
from omniflex_edge.graph import passes
from omniflex_edge.runtimes.onnx import OnnxSession
from omniflex_edge.tasks.classify.task import with_softmax
from tests.graph.random_graphs import VARIANTS, random_network, random_pixels
from tests.helpers import classifying

SEEDS = [*VARIANTS, *range(24)]


@pytest.fixture(params=SEEDS)
def case(request):
    network = with_softmax(random_network(request.param))
    images = random_pixels(network, 3) / np.float32(255)
    return network, images, network.predict(images)


def test_the_fold_is_exact_and_known_before_training(case):
    network, images, expected = case
    folded = passes.fold(network)
    np.testing.assert_allclose(folded.predict(images), expected, atol=2e-5)
    assert folded.graph == passes.folded_graph(network.graph)


def test_stock_keras(case):
    network, images, expected = case
    np.testing.assert_allclose(stock.from_network(network, "stock")(images), expected, atol=2e-5)


def test_tensorflow(case):
    network, images, expected = case
    for each in (network, passes.fold(network)):
        (found,) = forward.outputs(each.graph, each.arrays, images)
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("case", SEEDS[:16], indirect=True)
def test_onnx(case, tmp_path):
    network, images, expected = case
    ends = classifying(images.shape[1:], expected.shape[1]).served_ends(network.graph)
    (tmp_path / "model.onnx").write_bytes(floats.to_onnx(passes.fold(network), ends))
    found = OnnxSession(tmp_path / "model.onnx").run(images)
    np.testing.assert_allclose(found, expected, atol=2e-5)
