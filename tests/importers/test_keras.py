import functools
import io
import json
import random
import re
import shutil
import zipfile

import h5py
import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.importers.keras import translate, vocabulary
from omniflex_edge.models.weights import Weights
from omniflex_edge.tasks.classify.task import with_softmax
from tests import paper_layers
from tests.helpers import imported, probabilities, read
from tests.importers import foreign_models
from tests.importers.foreign_models import KERAS2, MODELS, PIXELS

layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@functools.cache
def built(name):
    return foreign_models.shaken(MODELS[name](keras))


def saved(path, *middle, shape=(8, 8, 1), activation="softmax"):
    x = image = keras.Input(shape)
    for step in middle:
        x = step(x)
    keras.Model(image, layers.Dense(3, activation)(layers.Flatten()(x))).save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archived(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def assert_gives(weights, expected, images=PIXELS / 255):
    np.testing.assert_allclose(probabilities(weights.folded, images), expected, atol=1e-5)


def test_a_stock_file_gives_its_spec_and_weights(spec, tmp_path):
    weights = Weights.random(spec)
    stock.from_network(with_softmax(weights.network), "stock").save(tmp_path / "model.keras")
    found = imported(tmp_path / "model.keras")
    assert (found.origin, found.digest) == (spec, weights.digest)


def test_the_paper_s_layers_wired_otherwise_are_imported_as_they_are(tmp_path):
    first = layers.Conv2D(4, 3, padding="same")
    path = saved(tmp_path / "m.keras", first, paper_layers.graph_layer, layers.GlobalAvgPool2D())
    assert imported(path).origin.model == "imported"


@pytest.mark.parametrize("ending", ["keras", "h5"])
@pytest.mark.parametrize("name", MODELS)
def test_keras_3_files_give_their_own_answers(name, ending, tmp_path):
    built(name).save(tmp_path / f"model.{ending}")
    weights = imported(tmp_path / f"model.{ending}")
    assert_gives(weights, foreign_models.probabilities(name, built(name)))


@pytest.mark.parametrize("file", ["transfer.h5", "shared.h5", "sequential.h5", "sequential.keras"])
def test_keras_2_files_give_the_answers_of_keras_2(file):
    expected = np.load(KERAS2 / "probabilities.npz")[file.partition(".")[0]]
    assert_gives(imported(KERAS2 / file), expected)


def test_a_keras_2_file_from_windows(tmp_path):
    contents = members(KERAS2 / "sequential.keras")
    weights = io.BytesIO(contents["model.weights.h5"])
    with h5py.File(weights, "r+") as file:
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"_layer_checkpoint_dependencies\\{name}")
    path = archived(tmp_path / "m.keras", contents | {"model.weights.h5": weights.getvalue()})
    assert imported(path).digest == imported(KERAS2 / "sequential.h5").digest


@pytest.mark.parametrize(
    ("shape", "first", "size"),
    [
        ((6, 4), lambda: layers.Reshape((6, 4, 1)), (6, 4, 1)),
        ((24,), lambda: layers.Reshape((2, 4, 3)), (2, 4, 3)),
        ((None, None, 3), lambda: layers.Resizing(5, 4), (5, 4, 3)),
    ],
)
def test_the_image_is_what_the_first_convolution_reads(shape, first, size, tmp_path):
    path = saved(tmp_path / "m.keras", first(), layers.Conv2D(2, 2), shape=shape)
    assert imported(path).origin.input_shape == size


def test_a_stated_pixel_range_becomes_part_of_the_model(tmp_path):
    path = saved(tmp_path / "m.keras", layers.Conv2D(2, 3, padding="same"), shape=PIXELS.shape[1:])
    model = keras.saving.load_model(path)
    assert_gives(imported(path), model(PIXELS / 255))
    assert_gives(imported(path, (-1, 1)), model(PIXELS / 127.5 - 1))


def test_mixed_precision_is_read_as_float32(tmp_path):
    path = saved(tmp_path / "m.keras", layers.Conv2D(2, 3, dtype="mixed_float16"))
    assert imported(path).origin.classes == 3


def test_everything_unsupported_is_named_at_once(tmp_path):
    path = saved(
        tmp_path / "m.keras",
        layers.Conv2D(4, 1, activation="sparsemax", name="smooth"),
        layers.Lambda(lambda y: y * 2, name="double"),
        layers.Reshape((8, -1)),
        layers.GRU(4, return_sequences=True, name="memory"),
        *(layers.LSTM(4, return_sequences=True, name=f"cell{n}") for n in range(5)),
    )
    with pytest.raises(InputError) as error:
        imported(path)
    assert sorted(line.strip() for line in str(error.value).splitlines()[1:4]) == [
        "Conv2D with the activation sparsemax ('smooth')",
        "GRU ('memory')",
        "Lambda ('double')",
    ]
    assert "LSTM ('cell0', 'cell1', 'cell2' and 2 more)" in str(error.value)


@pytest.mark.parametrize(
    ("middle", "options", "cause"),
    [
        (lambda x: x, {"activation": "sigmoid"}, "ends in 3 sigmoids"),
        (lambda x: layers.GlobalAvgPool2D()(x), {"shape": (None, None, 1)}, "fixed size"),
        (lambda x: layers.Conv2D(16385, 8)(x), {}, "16,385 channels in one layer; the limit"),
    ],
)
def test_what_is_no_classifier_of_ours_is_refused(tmp_path, middle, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(saved(tmp_path / "m.keras", middle, **options))


def test_the_layers_of_newer_networks_and_several_ends(tmp_path):
    image, window = keras.Input((8, 8, 3)), keras.Input((20, 2))
    x = layers.Conv2D(6, 3, padding="same", dilation_rate=2, activation="hard_swish")(image)
    gate = layers.Conv2D(6, 1, activation="sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(x))
    x = layers.PReLU("normal", shared_axes=[1, 2])(layers.Conv2D(4, 3, 2, groups=2)(x * gate))
    larger = layers.UpSampling2D(interpolation="bilinear")(x), layers.Conv2DTranspose(4, 2, 2)(x)
    x = layers.Concatenate()([layers.Maximum()(larger), layers.LeakyReLU()(larger[0])])
    x = layers.Softmax(axis=1)(layers.Permute((2, 1, 3))(layers.Cropping2D(1)(x)))
    y = layers.Conv1D(4, 3, padding="causal", activation="gelu")(window)
    y = layers.SeparableConv1D(3, 3, activation="swish")(layers.MaxPooling1D()(y))
    (model := keras.Model([image, window], [x, y])).save(tmp_path / "m.keras")
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(3, *end.shape[1:])).astype(np.float32) for end in model.inputs]
    found = read(tmp_path / "m.keras").network.run(*inputs)
    for ours, theirs in zip(found, model(inputs), strict=True):
        np.testing.assert_allclose(ours, np.reshape(theirs, (3, -1)), atol=1e-5)


def test_too_many_layers(tmp_path):
    contents = members(KERAS2 / "sequential.keras")
    config = json.loads(contents["config.json"])
    config["config"]["layers"] += config["config"]["layers"][-1:] * 2100
    with pytest.raises(InputError, match="more than 2048 layers"):
        imported(archived(tmp_path / "m.keras", contents | {"config.json": json.dumps(config)}))


@pytest.mark.parametrize("ending", ["keras", "h5"])
def test_a_wrong_translation_is_not_kept(monkeypatch, tmp_path, ending):
    monkeypatch.setattr(translate.KerasTranslation, "_activated", lambda self, x, name: x)
    built("transfer").save(tmp_path / "transfer.keras")
    with pytest.raises(InputError, match="outputs differ from Keras's"):
        imported((KERAS2 if ending == "h5" else tmp_path) / f"transfer.{ending}")


def test_no_module_that_a_file_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    built("shared").save(tmp_path / "m.keras")
    contents = members(tmp_path / "m.keras")
    config = re.sub(rb'"module": "[^"]*"', b'"module": "planted"', contents["config.json"])
    weights = imported(archived(tmp_path / "m.keras", contents | {"config.json": config}))
    assert weights.origin.classes == 2 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("trick", ["link", "storage", "virtual", "bomb"])
def test_hdf5_may_not_reach_outside_its_file_or_unpack_without_end(tmp_path, trick):
    path = shutil.copyfile(KERAS2 / "transfer.h5", tmp_path / "m.h5")
    with h5py.File(path, "r+") as file:
        if trick == "link":
            file["more"] = h5py.ExternalLink(tmp_path / "other.h5", "/")
        elif trick == "storage":
            file.create_dataset("more", (4,), "f4", external=[(tmp_path / "other", 0, 16)])
        elif trick == "virtual":
            layout = h5py.VirtualLayout((4,), "f4")
            layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", (4,))
            file.create_virtual_dataset("more", layout)
        else:
            file.create_dataset("more", (2**20, 2**20), "f4", chunks=True)
    with pytest.raises(InputError, match="unpack to more" if trick == "bomb" else "other files"):
        imported(tmp_path / "m.h5")


@pytest.mark.parametrize("file", ["sequential.keras", "sequential.h5"])
@pytest.mark.parametrize(("keep", "cause"), [(0, "is empty"), (0.5, "damaged or cut short")])
def test_a_cut_file(tmp_path, file, keep, cause):
    content = (KERAS2 / file).read_bytes()
    (tmp_path / file).write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / file)


def test_other_files_are_told_what_they_lack(tmp_path):
    built("shared").save_weights(tmp_path / "m.weights.h5")
    (tmp_path / "m.pkl").write_bytes(b"\x80\x04N.")
    archived(tmp_path / "m.zip", {"keras_model.h5": "", "labels.txt": ""})
    causes = {"weights.h5": "without their layers", "pkl": r"not a \.keras", "zip": "unpack it"}
    for ending, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            imported(tmp_path / f"m.{ending}")


def mutate(node, rng):
    """Change or remove one value, at any depth."""
    places = []

    def walk(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            if not str(key).endswith(("izer", "constraint", "dtype", "module", "registered_name")):
                places.append((parent, key))
                if isinstance(parent[key], dict | list):
                    walk(parent[key])

    walk(node)
    parent, key = rng.choice(places)
    other, there = rng.choice(places)
    parent[key] = json.loads(json.dumps(rng.choice([None, -1, 0, 2, 10**9, "", [], other[there]])))
    if rng.random() < 0.2:
        del parent[key]


def fuzz(path, rounds, seed=0):
    """The share of changed configurations that were refused. Nothing else may go wrong."""
    rng, contents, refused = random.Random(seed), members(path), 0
    for _ in range(rounds):
        config = json.loads(contents["config.json"])
        for _ in range(4):
            mutate(config, rng)
        try:
            imported(archived(path, contents | {"config.json": json.dumps(config)}))
        except InputError as error:
            assert str(path) in str(error) and len(str(error)) < 2000
            refused += 1
    return refused / rounds


def test_changed_configurations_are_imported_or_refused(tmp_path):
    built("shared").save(tmp_path / "new.keras")
    shutil.copyfile(KERAS2 / "sequential.keras", tmp_path / "old.keras")
    assert all(0.5 < fuzz(tmp_path / name, 30) < 1 for name in ("new.keras", "old.keras"))


def edited(path, change, version=None):
    """The file with `change` applied to the JSON of its second layer."""
    contents = members(path)
    config = json.loads(contents["config.json"])
    change(config["config"]["layers"][1]["config"])
    if version:
        contents["metadata.json"] = json.dumps({"keras_version": version})
    return archived(path, contents | {"config.json": json.dumps(config)})


def attention(*arguments, call=None, **settings):
    def layer(x):
        attended = layers.MultiHeadAttention(2, 1, **settings)(x, x, **call or {})
        return layers.LayerNormalization()(x + attended)

    return layer


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (attention(sliding_window=2), "sliding_window=2"),
        (attention(attention_axes=(1,)), r"attention_axes=\[1\]"),
        (attention(call={"use_causal_mask": True}), "use_causal_mask"),
        (lambda x: layers.BatchNormalization()(x, training=True), "Normalization with training"),
        (lambda x: layers.Dropout(0.5)(x, training=True), "Dropout with training=True"),
        (lambda x: layers.RandomFlip()(x, training=True), "RandomFlip with training=True"),
        (lambda x: keras.Sequential([layers.Dropout(0.5)])(x, training=True), "training=True"),
    ],
)
def test_a_setting_that_changes_the_answers_is_refused_by_name(tmp_path, middle, cause):
    with pytest.raises(InputError, match=cause):
        imported(saved(tmp_path / "m.keras", middle))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"next_year": 3}, "next_year=3"),
        ({"dtype": "int8_from_float32"}, "dtype=int8_from_float32"),
        ({"dtype": {"class_name": "QuantizedDTypePolicy", "config": {"mode": "int8"}}}, "int8"),
    ],
)
def test_an_unknown_setting_is_refused_by_name(tmp_path, setting, cause):
    path = edited(saved(tmp_path / "m.keras", layers.Dense(2)), lambda c: c.update(setting))
    with pytest.raises(InputError, match=f"Dense with .*{cause}"):
        imported(path)


@pytest.mark.parametrize("version", ["2.15.0", "3.16.0"])
def test_the_proof_sees_a_setting_that_the_importer_drops(tmp_path, monkeypatch, version):
    path = saved(tmp_path / "m.keras", layers.Normalization(mean=0.3, variance=4, invert=True))
    monkeypatch.setitem(vocabulary._REQUIRED, "invert", (True,))
    with pytest.raises(InputError, match="outputs differ from Keras's"):
        imported(edited(path, lambda config: None, version))


@pytest.mark.parametrize("padded", [False, True])
def test_a_random_crop_does_what_its_keras_does_outside_training(tmp_path, padded):
    crop = (
        [layers.ZeroPadding2D(1), layers.RandomCrop(8, 8)] if padded else [layers.RandomCrop(6, 6)]
    )
    path = saved(tmp_path / "m.keras", *crop, layers.Conv2D(4, 3), layers.GlobalAvgPool2D())
    images = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    assert_gives(imported(path), keras.saving.load_model(path).predict_on_batch(images), images)
