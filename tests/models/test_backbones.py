import http.server
import pickle
import shutil
import threading
from functools import partial

import numpy as np
import pytest

from omniflex_edge import InputError, UnavailableError
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.graph import Graph, Network
from omniflex_edge.models import backbones
from omniflex_edge.models.spec import ModelSpec

SMALLEST, FILE = "mobilenet-v1-0.25", "mobilenet_2_5_128_tf_no_top.h5"
APPLICATIONS = {"v1": keras.applications.MobileNet, "v2": keras.applications.MobileNetV2}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    return tmp_path / "keras/models"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a server of our own offers as the place to download from."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    (tmp_path / "backbones").mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OMNIFLEX_EDGE_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield tmp_path / "backbones"
        server.shutdown()


def features(source, images):
    shape = images.shape[1:]
    backbone = source.cut(shape)
    graph = Graph.chain(shape, backbone.nodes)
    return Network(graph, source.arrays(backbone, shape)).trace(images)[graph.output]


def pictures(*shape):
    return np.random.default_rng(0).random((2, *shape), np.float32)


def test_real_weights_give_the_features_that_keras_gives_in_colour_and_gray(shared, cache):
    cache.mkdir(parents=True)
    shutil.copy(shared / "backbones" / FILE, cache)
    model = APPLICATIONS["v1"]((64, 32, 3), 0.25, include_top=False, weights=str(cache / FILE))
    model = keras.Model(model.input, model.get_layer("conv_pw_7_relu").output)
    colour, gray = pictures(64, 32, 3), pictures(64, 32, 1)
    expected = model(np.concatenate([colour, gray.repeat(3, -1)]) * 2 - 1)
    by_name = features(backbones.find(f"{SMALLEST}:7"), colour)
    by_file = features(backbones.find(f"{cache / FILE}:7"), gray)
    np.testing.assert_allclose(np.concatenate([by_name, by_file]), expected, atol=2e-3)


def test_mobilenet_v2_gives_the_features_that_keras_gives(tmp_path):
    model = APPLICATIONS["v2"]((33, 40, 3), 0.35, include_top=False, weights=None)
    source = backbones.find("mobilenet-v2-0.35")
    graph = Graph.chain((33, 40, 3), source.cuts((33, 40, 3))[17].nodes)
    arrays = iter(Network.random(graph).arrays.values())
    for layer in model.layers:
        layer.set_weights([next(arrays) for _ in layer.weights])
    model.save_weights(tmp_path / "v2.weights.h5")
    images = pictures(33, 40, 3)
    found = features(backbones.find(f"{tmp_path}/v2.weights.h5:17"), images)
    np.testing.assert_allclose(found, model(images * 2 - 1), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("v1-0.5", 829_536), ("v1-0.75", 1_832_976), ("v2-0.5", 706_224), ("v2-0.75", 1_382_064)],
)
def test_other_widths_have_as_many_weights_as_keras_counts(name, parameters):
    *_, whole = backbones.find(f"mobilenet-{name}").cuts((96, 96, 3)).values()
    shapes = Graph.chain((96, 96, 3), whole.nodes).weight_shapes.values()
    assert sum(map(np.prod, shapes)) == parameters


@pytest.mark.parametrize("shape", [(96, 96, 3), (7, 9, 1)])
def test_every_cut_can_be_costed_without_weights(shape, cache):
    source = pickle.loads(pickle.dumps(backbones.find(SMALLEST)))
    specs = [
        ModelSpec.create(model="omnivig", input_shape=shape, classes=5, stem=(), backbone=cut)
        for cut in source.cuts(shape).values()
    ]
    macs = [spec.macs.stem for spec in specs]
    assert len(macs) == 13 and macs == sorted(set(macs)) and not cache.exists()
    assert specs[0].backbone.licence == "Apache-2.0" and FILE in specs[0].backbone.origin


def test_the_default_cut_keeps_a_map_for_the_head():
    source = backbones.find(SMALLEST)
    assert [source.cut((side, side, 3)).cut for side in (4, 32, 96, 224)] == ["1", "5", "11", "13"]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scale", [1 / 255, [1 / 250, 1 / 255, 1 / 260]])
def test_a_user_s_model_is_cut_before_its_head_at_any_size(tmp_path, channels, scale):
    def body(image):
        x = layers.Conv2D(4, 3, 2, "same", activation="relu")(layers.Rescaling(scale, -0.5)(image))
        x = layers.Add()([x, layers.Conv2D(4, 1)(layers.Conv2D(6, 3, padding="same")(x))])
        return layers.MaxPooling2D()(layers.SeparableConv2D(5, 3, activation="relu")(x))

    layers, image = keras.layers, keras.Input((None, None, 3))
    trunk = keras.Model(image, body(image))
    head = [layers.AveragePooling2D(9), layers.Flatten(), layers.Dense(3, "tanh")]
    keras.Sequential([keras.Input((40, 40, 3)), trunk, *head]).save(tmp_path / "own.keras")
    source, images = backbones.find(f"{tmp_path}/own.keras:3"), pictures(17, 12, channels)
    last = [cut.nodes[-1].op.kind for cut in source.cuts(images.shape[1:]).values()]
    assert last == ["conv", "add", "max_pool"] and source.licence is None
    expected = trunk(images.repeat(3 // channels, -1) * 255)
    np.testing.assert_allclose(features(source, images), expected, atol=1e-4)


def test_weights_are_downloaded_once_with_one_notice(shared, mirror, cache, caplog):
    shutil.copy(shared / "backbones" / FILE, mirror)
    caplog.set_level("INFO", "omniflex_edge")
    assert not backbones.cached(SMALLEST)
    digests = {backbones.find(SMALLEST).digest() for _ in range(2)}
    assert len(digests) == 1 and backbones.cached(SMALLEST)
    assert caplog.text.count("Downloading the weights of mobilenet-v1-0.25 (Apache-2.0)") == 1


def test_a_page_in_place_of_the_weights_is_not_kept(mirror, cache):
    (mirror / FILE).write_text("<html>Please log in</html>")
    with pytest.raises(UnavailableError, match="what arrived is not that file"):
        backbones.find(SMALLEST).fetch()
    assert not list(cache.iterdir())


def test_offline_the_error_says_where_to_put_the_file(cache):
    with pytest.raises(UnavailableError, match="connection failed") as error:
        backbones.find(SMALLEST).fetch()
    assert str(error.value).endswith(f"put it at {cache / FILE}")


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        ("mobilenet", (96, 96, 3), "neither a file nor one of mobilenet-v1-0.25, "),
        (f"{SMALLEST}:14", (96, 96, 3), "no block 14: its blocks are 1 to 13"),
        (SMALLEST, (96, 96, 4), "colour or gray pictures, not ones of 4 channels"),
    ],
)
def test_a_wrong_choice_is_named(text, shape, cause):
    with pytest.raises(InputError, match=cause):
        backbones.find(text).cut(shape)


@pytest.mark.parametrize("family", ["resnet", "densenet"])
def test_a_network_of_keras_applications_gets_its_own_preprocessing(tmp_path, family):
    """Both have a layer conv1_relu, as MobileNet has. Only their first layers are built."""
    layers, image = keras.layers, keras.Input((8, 8, 3))
    features = layers.ReLU(name="conv1_relu")(layers.Conv2D(4, 3, padding="same")(image))
    last = layers.Identity(name="conv2_block1_" + ("add" if family == "resnet" else "concat"))
    model = keras.Model(image, last(features))
    model.save(tmp_path / "m.keras")
    source = backbones.find(tmp_path / "m.keras")
    cut = source.cut((8, 8, 3))
    network = Network(Graph.chain((8, 8, 3), cut.nodes), source.arrays(cut, (8, 8, 3)))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3)).astype(np.float32)
    expected = model(getattr(keras.applications, family).preprocess_input(pixels.copy()))
    np.testing.assert_allclose(network.trace(pixels / 255)[cut.nodes[-1].name], expected, atol=1e-3)
