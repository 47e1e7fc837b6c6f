"""Attention as exporters spell it. tests/backends/test_operators.py takes it to each back end."""

import numpy as np
import onnx
import pytest

from omniflex_edge import InputError
from omniflex_edge.backends.c.cost import layout_of
from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.exporters import floats
from omniflex_edge.graph import passes
from omniflex_edge.models.weights import Weights
from omniflex_edge.tasks import Raw
from tests import helpers
from tests.backends.c.cases import spec_of
from tests.importers import onnx_graphs as graphs

layers = keras.layers


@pytest.fixture
def folded(tmp_path):
    def read(model):
        onnx.save(model, tmp_path / "m.onnx")
        return passes.fold(helpers.read(tmp_path / "m.onnx").network)

    return read


@pytest.mark.parametrize("class_token", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
def test_attention_and_norms_are_found_and_a_last_layer_computes_one_token(
    folded, norm_first, class_token
):
    network = folded(model := graphs.transformer(norm_first, class_token, seed=1))
    inputs, graph = graphs.inputs_for(model, 4), network.graph
    found = network.predict(graphs.end_to_end(inputs))
    assert graphs.share_of_spread(found, graphs.outputs_of(model, inputs)) < 1e-3
    kinds = [node.op.kind for node in graph.nodes]
    assert kinds.count("layer_norm") == 4 + norm_first and "softmax" not in kinds
    queries = [graph.shapes[n.name][:2] for n in graph.nodes if n.op.kind == "dot_attention"]
    assert queries == ([(26, 1), (1, 1)] if class_token else [(5, 5), (5, 5)])


def test_ram_grows_with_the_tokens_and_not_with_their_square(folded):
    few, many = (
        layout_of(folded(graphs.transformer(True, True, side=side)).graph, "dsp", Raw.INTERFACE)
        for side in (20, 40)
    )
    assert many.workspace_bytes < 4 * few.workspace_bytes and many.workspace_bytes < 401**2 / 2


def test_a_quantized_transformer_is_read_as_a_float_one(folded, tmp_path):
    network = folded(graphs.quantized(model := graphs.transformer(True, True), tmp_path / "q.onnx"))
    inputs = graphs.inputs_for(model, 8)
    found = network.predict(graphs.end_to_end(inputs))
    assert not network.quantization
    assert graphs.share_of_spread(found, graphs.outputs_of(model, inputs)) < 0.1


@pytest.mark.parametrize("mask", [None, np.triu(np.full((6, 6), -1e9), 1), np.arange(6.0)])
def test_other_products_of_computed_values_are_refused(folded, mask):
    s = graphs.Sketch(0, x=(6, 4))
    y = s.add("MatMul", "x", s.add("Transpose", "x", perm=[0, 2, 1]))
    if mask is not None:
        y = s.add("MatMul", s.add("Softmax", s.add("Add", y, mask)), "x")
    with pytest.raises(InputError, match=r"\(node \d\).* a mask or a bias"):
        folded(s.model(y))


def test_a_keras_transformer_with_layers_of_different_shapes(tmp_path):
    keras.utils.set_random_seed(0)
    image, rng = keras.Input((12, 12, 1)), np.random.default_rng(0)
    x = layers.Reshape((9, 8))(layers.Conv2D(8, 4, 4)(image))
    token = layers.Dense(8, bias_initializer="normal")(x[:, :1] * 0.0)
    x = layers.Concatenate(1)([token, x]) + rng.normal(size=(10, 8)).astype(np.float32)
    for heads, depth in ((2, 8), (3, 5)):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, depth)(x, x))
        x = x + layers.Dense(8)(layers.Dense(16, "gelu")(layers.LayerNormalization()(x)))
    (model := keras.Model(image, layers.Dense(3, "softmax")(x[:, 0]))).save(tmp_path / "m.keras")
    images, found = rng.random((3, 12, 12, 1), np.float32), helpers.imported(tmp_path / "m.keras")
    np.testing.assert_allclose(
        helpers.probabilities(found.folded, images), model(images), atol=1e-5
    )
    assert layout_of(found.folded.graph, "dsp").steps


@pytest.mark.parametrize("ending", ["keras", "onnx"])
@pytest.mark.parametrize(
    "spec",
    [
        spec_of("hybrid", (6, 5, 1), "8x3s1", heads=2, fusion="gated", depth=2),
        spec_of("flexivit", (24, 24, 1), "4x3s1", heads=1),  # whose ONNX file has tiles
    ],
    ids=["gated", "tiled"],
)
def test_our_own_exports_import_again(tmp_path, spec, ending):
    model, path = helpers.model_of(Weights.random(spec)), tmp_path / f"m.{ending}"
    if ending == "keras":
        stock.from_network(model.served, spec.model).save(path)
    else:
        path.write_bytes(floats.to_onnx(model.task.served(model.folded), model.ends))
    images = np.random.default_rng(0).random((2, *spec.input_shape), np.float32)
    network = helpers.imported(path, (0, 1)).folded
    expected = model.served.predict(images)
    np.testing.assert_allclose(helpers.probabilities(network, images), expected, atol=1e-5)
    assert layout_of(network.graph, "dsp").steps
