import math

import numpy as np
import pytest

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.graph import ops
from omniflex_edge.models import paper
from tests import paper_layers

# The worked example of the paper's sections 3.2.2, 3.3.2 and 4.4.
EXAMPLE = np.array(
    [
        [12, 18, 22, 25, 28, 30, 35, 40],
        [15, 20, 24, 29, 33, 38, 42, 45],
        [18, 23, 27, 35, 40, 48, 52, 58],
        [20, 26, 32, 44, 60, 72, 80, 88],
        [22, 28, 36, 58, 90, 120, 135, 142],
        [24, 30, 42, 70, 118, 160, 180, 190],
        [26, 34, 48, 82, 140, 185, 210, 225],
        [28, 38, 55, 95, 155, 205, 235, 250],
    ],
    np.float32,
)[None, :, :, None]


def built_macs(model):
    """Counted from the built layers' own kernels and tensors."""
    total = 0
    for layer in model.layers:
        positions = math.prod(layer.output.shape[1:-1])
        total += positions * sum(math.prod(w.shape) for w in layer.weights if w.name == "kernel")
        if isinstance(layer, keras.layers.MultiHeadAttention):
            total += 2 * layer.num_heads * positions**2 * layer.key_dim
    return total


@pytest.mark.parametrize(("dataset", "model"), paper.results())
def test_the_papers_models_as_built(dataset, model):
    spec = paper.SETUPS[dataset].spec(model)
    built = stock.build(spec.graph, spec.model)
    assert built.count_params() == paper.results()[dataset, model].params
    assert built_macs(built) == spec.macs.total


def test_the_formulas_hold_for_other_shapes(spec):
    built = stock.build(spec.graph, spec.model)
    assert (built.count_params(), built_macs(built)) == (spec.parameters, spec.macs.total)


def test_the_graph_layer_on_the_worked_example():
    image = keras.Input((8, 8, 1))
    layer = keras.Model(image, paper_layers.graph_layer(image))
    layer.get_layer("graph").set_weights([np.ones((1, 1, 1, 1)), np.zeros(1)])
    contrast = (layer(EXAMPLE).numpy() - EXAMPLE)[0]
    assert (contrast[6, 6, 0], contrast[7, 7, 0]) == (40, 0)
    np.testing.assert_array_equal(contrast, ops.Contrast().forward({}, EXAMPLE)[0])


def test_uniform_attention_on_the_worked_example():
    image = keras.Input((8, 8, 1))
    attention = keras.Model(image, paper_layers.attention_layer(image, 1)).get_layer("attention")
    zeros = [np.zeros(weight.shape) for weight in attention.weights]
    # Queries and keys of zero attend evenly. The value and output kernels are the identity.
    attention.set_weights([zero + (index in (4, 6)) for index, zero in enumerate(zeros)])
    tokens = EXAMPLE.reshape(1, 64, 1)
    output, scores = attention(tokens, tokens, return_attention_scores=True)
    np.testing.assert_allclose(output, 72.4, atol=0.05)
    assert np.size(scores) == 4096
