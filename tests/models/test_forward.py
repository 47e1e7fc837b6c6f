import numpy as np
import pytest

from omniflex_edge.backends.tensorflow import forward, stock
from omniflex_edge.backends.tensorflow.framework import tf
from omniflex_edge.graph import softmax
from omniflex_edge.models.weights import Weights
from omniflex_edge.tasks.classify.task import with_softmax
from omniflex_edge.training import trainer
from tests.helpers import probabilities


def batch(spec):
    rng = np.random.default_rng(1)
    images = rng.random((5, *spec.input_shape), np.float32)
    images[0] = 0  # Every neighbour ties.
    return images, rng.integers(spec.classes, size=5)


def test_the_fold_gives_the_stock_outputs(spec, monkeypatch):
    monkeypatch.setattr(forward, "_SCORES_PER_TILE", 64)  # Tiles of unequal length.
    weights, (images, _) = Weights.random(spec), batch(spec)
    expected, model = (
        stock.from_network(with_softmax(weights.network), "stock")(images),
        weights.folded,
    )
    np.testing.assert_allclose(probabilities(model, images), expected, atol=2e-6)
    np.testing.assert_allclose(
        softmax(forward.outputs(model.graph, model.arrays, images)[0].numpy()), expected, atol=2e-6
    )


@pytest.mark.parametrize("normalized", [False, True])
def test_training_gives_the_stock_gradients(spec, normalized, monkeypatch):
    spec = spec.model_copy(update={"normalized": normalized})
    # Pieces of two images, so that the last is short.
    scores = spec.heads * spec.tokens**2 if spec.has_attention else spec.tokens
    monkeypatch.setattr(trainer, "_SCORES_AT_ONCE", {"cpu": 2 * scores, "gpu": 2 * scores})
    weights, (images, labels) = Weights.random(spec), batch(spec)
    model = stock.from_network(with_softmax(weights.network), "stock")
    variables = {name: v for name, v in stock.variables(model, spec.graph).items() if v.trainable}
    with tf.GradientTape() as tape:
        losses = -tf.math.log(tf.gather(model(images, training=True), labels, batch_dims=1))
        loss = tf.reduce_mean(losses)
    expected = tape.gradient(loss, list(variables.values()))

    ours = trainer.Trainer(spec, seed=0)
    ours.assign(weights)
    found, summed, _ = ours.gradients(images, labels, np.ones((5, spec.width), np.float32))
    np.testing.assert_allclose(summed / 5, loss, rtol=1e-5)
    for name, mine, theirs in zip(variables, found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5, rtol=1e-4, err_msg=name)
        assert name == "key_bias" or np.abs(theirs).max() > 1e-4, name
