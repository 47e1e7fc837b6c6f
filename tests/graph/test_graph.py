import numpy as np
import pytest

from omniflex_edge.graph import IMAGE, Graph, Network, Node, Window, ops, passes
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models import paper
from omniflex_edge.models.layers import CENTRING


def node(name, op, *inputs):
    return {"name": name, "op": op.model_dump(), "inputs": inputs}


def kinds(graph):
    return [node.op.kind for node in graph.nodes]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("a", ops.Mean(), "b")], "reads 'b', which comes nowhere before"),
        ([node("a", ops.Mean(), IMAGE), node("a", ops.Mean(), "a")], "two layers are named a"),
        ([node("a", ops.Mean(), IMAGE), node("b", ops.Mean(), IMAGE)], "nothing reads the layer a"),
        (
            [
                node("a", ops.Dense(channels=2), IMAGE),
                node("b", ops.Conv(channels=3), IMAGE),
                node("c", ops.Add(), "a", "b"),
            ],
            "combine values",
        ),
        ([node("a", ops.Add(), IMAGE)], "it has 1 inputs"),
        ([node("a", ops.MaxPool(window=Window(size=(9, 1))), IMAGE)], "larger than the 8x8"),
        ([node("a", ops.Dense(channels=10**7), IMAGE)], "weights, and the limit"),
        ([node("a", ops.Pad(padding=(10**9, 0, 0, 0)), IMAGE)], "elements"),
        ([node("*/ a", ops.Mean(), IMAGE)], "pattern"),
    ],
)
def test_a_malformed_graph_is_refused_with_its_cause(nodes, cause):
    with pytest.raises(ValueError, match=cause):
        Graph.model_validate(
            {"inputs": {IMAGE: (8, 8, 1)}, "nodes": nodes, "outputs": [nodes[-1]["name"]]}
        )


def test_a_graph_survives_json():
    graph = paper.SETUPS["cifar100"].spec("hybrid").graph
    assert Graph.model_validate_json(graph.to_json()) == graph


def test_stride_4_pads_unevenly():
    assert Window.same((96, 95, 3), (7, 7), (4, 4)).padding == (1, 2, 2, 2)


def test_the_papers_fold_leaves_three_means_and_one_classifier():
    graph = paper.SETUPS["cifar100"].spec("hybrid").folded_graph
    expected = ["conv", "contrast", "mean", "mean", "attention", "mean", "concat", "dense"]
    assert kinds(graph) == expected


def test_centring_padding_and_normalization_fold_into_one_convolution():
    builder = Builder((6, 6, 3))
    builder.add("centred", CENTRING)
    builder.add("padded", ops.Pad(padding=(0, 1, 0, 1)))
    builder.add("conv", ops.Conv(channels=4, window=Window(size=(3, 3)), bias=False))
    builder.add("normalized", ops.BatchNorm())
    builder.add("clipped", ops.Activate(activation="relu6"))
    network = Network.random(builder.graph())
    folded = passes.fold(network)
    (only,) = folded.graph.nodes
    assert isinstance(only, Node) and only.op.activation == "relu6"
    assert only.op.fill == pytest.approx([128 / 255] * 3)
    images = np.random.default_rng(0).random((2, 6, 6, 3))
    np.testing.assert_allclose(folded.predict(images), network.predict(images), atol=1e-5)
