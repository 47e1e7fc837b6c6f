"""Random graphs through every float back end. tests/tflite and tests/ccode take the same graphs."""

from typing import get_args

import numpy as np
import pytest

from omniflex_edge.exporters import floats
from omniflex_edge.graph import ops
from omniflex_edge.models import forward, stock
from omniflex_edge.runtimes.onnx import OnnxSession
from tests.graph.random_graphs import VARIANTS, random_pixels, random_weights

SEEDS = [*VARIANTS, *range(24)]


@pytest.fixture(params=SEEDS)
def case(request):
    weights = random_weights(request.param)
    images = random_pixels(weights, 3) / np.float32(255)
    return weights, images, weights.network.probabilities(images)


def test_the_seeds_cover_every_operator():
    specs = [random_weights(seed).spec for seed in SEEDS]
    found = {type(n.op) for spec in specs for n in spec.graph.nodes + spec.folded_graph.nodes}
    assert found == set(get_args(ops.AnyOp))


def test_the_fold_is_exact_and_known_before_training(case):
    weights, images, expected = case
    np.testing.assert_allclose(weights.folded.probabilities(images), expected, atol=2e-5)
    assert weights.folded.graph == weights.spec.folded_graph
    assert all(isinstance(node.op, ops.FoldedOp) for node in weights.folded.graph.nodes)


def test_stock_keras(case):
    weights, images, expected = case
    np.testing.assert_allclose(stock.from_weights(weights)(images), expected, atol=2e-5)


def test_tensorflow(case):
    weights, images, expected = case
    for network in (weights.network, weights.folded):
        np.testing.assert_allclose(forward.probabilities(network, images), expected, atol=2e-5)


@pytest.mark.parametrize("case", SEEDS[:16], indirect=True)
def test_onnx(case, tmp_path):
    weights, images, expected = case
    (tmp_path / "model.onnx").write_bytes(floats.to_onnx(weights.folded))
    np.testing.assert_allclose(
        OnnxSession(tmp_path / "model.onnx").run(images), expected, atol=2e-5
    )
