import json
import zipfile

import pytest

from omniflex_edge import InputError
from omniflex_edge.models import stock
from omniflex_edge.models.framework import keras
from omniflex_edge.models.importing import import_weights
from omniflex_edge.models.weights import Weights

layers = keras.layers


def saved(path, middle):
    image = keras.Input((8, 8, 1))
    x = middle(layers.Conv2D(4, 3, padding="same", activation="relu")(image))
    output = layers.Dense(3, activation="softmax")(layers.GlobalAveragePooling2D()(x))
    keras.Model(image, output).save(path)
    return path


def test_a_stock_file_gives_its_spec_and_weights(spec, tmp_path):
    weights = Weights.random(spec)
    stock.from_weights(weights).save(tmp_path / "model.keras")
    found = import_weights(tmp_path / "model.keras")
    assert (found.spec, found.digest) == (spec, weights.digest)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda x: layers.BatchNormalization(name="bn")(x), "BatchNormalization layer, 'bn'"),
        (lambda x: layers.Lambda(lambda y: y * 2)(x), "Lambda layer"),
        (lambda x: x, "neither a MultiHeadAttention nor a MaxPooling2D"),
        (lambda x: layers.Conv2D(4, 1)(layers.MaxPooling2D(2)(x)), r"pool_size=\[2, 2\]"),
        (
            lambda x: layers.Conv2D(4, 1)(layers.MaxPooling2D(3, 1, "same")(x)),
            "layers of omnivig, but wired or activated otherwise",
        ),
    ],
)
def test_another_architecture_is_refused_by_name(tmp_path, middle, cause):
    with pytest.raises(InputError, match=cause):
        import_weights(saved(tmp_path / "other.keras", middle))


def test_a_config_cannot_make_keras_import_other_code(tmp_path):
    with zipfile.ZipFile(saved(tmp_path / "plain.keras", stock.graph_layer)) as archive:
        config = json.loads(archive.read("config.json"))
    config["config"]["layers"][1]["config"]["kernel_initializer"]["module"] = "antigravity"
    with zipfile.ZipFile(tmp_path / "edited.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(InputError, match=r"refers to antigravity\.GlorotUniform"):
        import_weights(tmp_path / "edited.keras")


@pytest.mark.parametrize(("keep", "cause"), [(0, "is empty"), (0.5, "not a whole Keras 3")])
def test_a_cut_file(tmp_path, keep, cause):
    path = saved(tmp_path / "cut.keras", stock.graph_layer)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    with pytest.raises(InputError, match=cause):
        import_weights(path)
