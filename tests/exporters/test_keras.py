import subprocess
import sys

import numpy as np

from omniflex_edge.exporters.keras import plain_model
from omniflex_edge.models import backbones
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.tasks.classify.task import with_softmax
from tests.graph.random_graphs import random_network
from tests.helpers import imported, probabilities

WITHOUT_US = """
import pathlib, sys
sys.modules["omniflex_edge"] = None
import keras, numpy
for path in pathlib.Path().glob("*.keras"):
    model = keras.saving.load_model(path, safe_mode=True)
    numpy.save(f"{path.stem}-out", model(numpy.load(f"{path.stem}.npy")))
"""


def test_plain_keras_loads_every_kind_of_model_and_it_imports_again(tmp_path):
    common = {"input_shape": (16, 12, 1), "classes": 3, "heads": 2, "position": True}
    backbone = backbones.find("mobilenet-v2-0.35:0").cut(common["input_shape"])
    specs = [
        ModelSpec(model="hybrid", stem=parse_stem("4x3s2"), **common),
        ModelSpec(model="flexivit", stem=parse_stem("4x3s2,dw3s1"), normalized=True, **common),
        ModelSpec(model="omnivig", stem=(), backbone=backbone, **common),
    ]
    models = [Weights.random(spec).network for spec in specs] + [random_network(0)]
    for number, network in enumerate(models):
        plain_model(with_softmax(network), "imported").save(tmp_path / f"{number}.keras")
        images = np.random.default_rng(0).random((2, *network.graph.input_shape), np.float32)
        np.save(tmp_path / str(number), images)
    subprocess.run([sys.executable, "-c", WITHOUT_US], cwd=tmp_path, check=True)
    for number, network in enumerate(models):
        images, found = (np.load(tmp_path / f"{number}{end}.npy") for end in ("", "-out"))
        np.testing.assert_allclose(found, probabilities(network, images), atol=1e-5)
        again = imported(tmp_path / f"{number}.keras")
        np.testing.assert_allclose(probabilities(again.network, images), found, atol=1e-5)
    assert imported(tmp_path / "0.keras").digest == Weights.random(specs[0]).digest
