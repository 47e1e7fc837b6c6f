"""The importer holds each layer to LiteRT's, so importing a file tests its translation."""

import random

import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.api.importing import ModelFile
from omniflex_edge.backends.c.cost import layout_of
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.graph import passes
from omniflex_edge.importers.pixels import in_range
from omniflex_edge.importers.source import probes
from omniflex_edge.importers.tflite import translate
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier
from omniflex_edge.tasks import Raw
from omniflex_edge.tflite import read
from tests import helpers
from tests.helpers import probabilities
from tests.tflite.sketch import Sketch

pytestmark = pytest.mark.filterwarnings("ignore:.*(preserve_all_tensors|Statistics for quantized)")


@pytest.fixture
def imported(tmp_path):
    def run(content, pixel_range=None):
        (tmp_path / "m.tflite").write_bytes(content)
        return helpers.imported(tmp_path / "m.tflite", pixel_range)

    return run


def kinds(weights):
    return [node.op.kind for node in weights.folded.graph.nodes]


def pad(sketch, x, widths):
    shape = np.add(sketch.shape(x), np.sum(widths, 1))
    return sketch.add("PAD", [x, sketch.integers(widths)], [sketch.tensor(shape)], "Pad")


def constant(sketch, *shape):
    return sketch.tensor(shape, data=sketch.rng.integers(-50, 50, shape))


def residual():
    sketch = Sketch()
    x = sketch.conv(sketch.input(1, 9, 8, 3), 4, (3, 2), stride=2)
    x = sketch.binary("ADD", x, sketch.depthwise(x))
    x = sketch.depthwise(pad(sketch, x, [[0, 0], [0, 1], [2, 1], [0, 0]]), 2, same=False)
    x = sketch.binary("SUB", constant(sketch, 8), sketch.binary("MUL", x, constant(sketch, 8)))
    x = sketch.pool("AVERAGE_POOL_2D", sketch.unary("RELU6", x))
    pooled = [sketch.reduce(name, x, [1, 2]) for name in ("MEAN", "REDUCE_MAX")]
    sketch.softmax(sketch.dense(sketch.concatenate(pooled, 1), 5, per_channel=True))
    return sketch


def test_padding_joins_its_reader_and_other_steps_keep_their_rounding(imported):
    assert kinds(imported(residual().content())) == [
        *("scale", "conv", "depthwise", "add", "depthwise", "scale", "scale", "activate"),
        *("average_pool", "mean", "max_pool", "concat", "dense"),
    ]


def test_the_files_integers_are_kept(imported):
    content = residual().content()
    kernels = [op.inputs[1] for op in read.read(content).operators if op.name == "CONV_2D"]
    arrays = imported(content).folded.arrays
    kept = next(weight for name, weight in arrays.items() if name.endswith("kernel"))
    assert np.array_equal(kept.integers, kernels[0].values.transpose(1, 2, 3, 0))


def test_an_image_without_channels_may_go_straight_to_a_pool(imported):
    sketch = Sketch()
    x = sketch.reshape(sketch.input(1, 24), 1, 6, 4, 1)
    x = sketch.pool("MAX_POOL_2D", pad(sketch, x, [[0, 0], [1, 1], [1, 1], [0, 0]]))
    sketch.dense(sketch.reshape(x, 1, 12), 3)
    weights = imported(sketch.content())
    assert (weights.origin.input_shape, kinds(weights)) == (
        (6, 4, 1),
        ["scale", "pad", "max_pool", "dense"],
    )


def test_a_file_from_the_stock_converter_gives_litert_s_answers(imported):
    layers, images = keras.layers, probes((9, 8, 3))
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, padding="same", activation="relu"),
            layers.BatchNormalization(beta_initializer="normal", gamma_initializer="normal"),
            layers.MaxPooling2D(),
            layers.Reshape((-1, 4)),
            layers.Dense(3, "relu", kernel_initializer=keras.initializers.RandomNormal(0, 9)),
            layers.Flatten(),
            layers.Dense(1, "sigmoid"),
        ]
    )
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.round(i[None] * 255)] for i in images)
    converter.inference_input_type = tf.uint8
    content = converter.convert()
    weights = imported(content, (0, 255))
    expected = TfliteClassifier(content).predict(images)
    np.testing.assert_allclose(probabilities(weights.network, images), expected, atol=0.03)


@pytest.mark.parametrize("shape", [(1, 11, 3), (1, 7, 9, 3)])
def test_a_dilated_convolution_that_the_converter_left_in_batches(tmp_path, shape):
    rank, rng = len(shape) - 2, np.random.default_rng(0)
    kernel = rng.normal(size=(*[3] * rank, 3, 4)).astype(np.float32)

    @tf.function(input_signature=[tf.TensorSpec(shape)], autograph=False)
    def layer(x):
        parts = tf.space_to_batch(x, [2] * rank, [[2, 3]] * rank)
        y = tf.tanh(tf.nn.convolution(parts, kernel, padding="VALID"))  # so that none can fuse them
        return tf.batch_to_space(y, [2] * rank, [[0, 1]] * rank)

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [layer.get_concrete_function()], layer
    )
    (tmp_path / "m.tflite").write_bytes(content := converter.convert())
    assert "SPACE_TO_BATCH_ND" in [op.name for op in read.read(content).operators]
    network, x = passes.fold(helpers.read(tmp_path / "m.tflite").network), rng.normal(size=shape)
    np.testing.assert_allclose(network.predict(x).ravel(), np.ravel(layer(x)), atol=1e-5)
    assert layout_of(network.graph, "dsp", Raw.INTERFACE).steps


@pytest.mark.parametrize(
    ("file", "shape", "classes"),
    [
        ("tflm/models/mlperf-resnet", (32, 32, 3), 10),
        ("tflm/models/mlperf-kws", (49, 10, 1), 12),
        ("tflm/models/mlperf-vww", (96, 96, 3), 2),
        ("cases/person_detect", (96, 96, 1), 2),
    ],
)
def test_public_files(shared, file, shape, classes):
    path = shared / f"{file}.tflite"
    spec = helpers.imported(path).origin
    assert (spec.input_shape, spec.classes) == (shape, classes)
    assert sum(spec.graph.macs.values()) == read.load(path).macs
    assert (helpers.read(path).tflite == path.read_bytes()) == ("mlperf" in file)


def test_float_ends_are_left_to_the_caller(imported):
    sketch = Sketch()
    x = sketch.unary("QUANTIZE", sketch.input(1, 4, 4, 1, dtype="float32"), scale=2 / 255, zero=-1)
    sketch.unary("DEQUANTIZE", sketch.reduce("MEAN", sketch.conv(x, 3), [1, 2]), dtype="float32")
    assert kinds(imported(sketch.content(), (-1, 1))) == ["scale", "conv", "mean"]


def test_a_wrong_layer_is_not_kept(imported, monkeypatch):
    monkeypatch.setitem(translate._ACTIVATIONS, "RELU6", "linear")
    with pytest.raises(InputError, match=r"differs from LiteRT's by \d+ steps"):
        imported(residual().content())


@pytest.mark.parametrize("pixel_range", [(0, 1), (-1, 1)])
def test_a_file_of_another_range_gets_plain_pixels(tmp_path, pixel_range):
    """Its own input runs from -3.9 to 4.1, so it must see each pixel rounded to that grid."""
    (tmp_path / "m.tflite").write_bytes(content := residual().content())
    found = ModelFile(
        tmp_path / "m.tflite", helpers.read(tmp_path / "m.tflite"), pixel_range, None
    ).source
    images = np.round(probes(found.model.origin.input_shape) * 255) / np.float32(255)
    expected = TfliteSession(content).predict(in_range(images, pixel_range))
    plain = TfliteClassifier(found.tflite).predict(images)
    np.testing.assert_allclose(plain, expected, atol=0.01)
    assert np.abs(TfliteClassifier(content).predict(images) - expected).max() > 0.02


def test_everything_unsupported_is_named_at_once(imported):
    sketch = Sketch()
    x = sketch.lstm(sketch.lstm(sketch.input(1, 8, 4), 4), 4)
    sketch.unary("ARG_MAX", sketch.svdf(sketch.reshape(x, 1, 32), 4, 3))
    with pytest.raises(InputError) as error:
        imported(sketch.content())
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "UNIDIRECTIONAL_SEQUENCE_LSTM (operator 0, operator 1)",
        "SVDF (operator 3)",
        "ARG_MAX (operator 4)",
    ]


@pytest.mark.parametrize(
    ("dtype", "shape", "depth", "cause"),
    [
        ("int16", (1, 4, 4, 1), 1, "int16"),
        ("int8", (2, 4, 4, 1), 1, "not that of one map"),
        ("int8", (1, 4, 4, 1), 2100, "2,101 operators; the limit is 2,048"),
    ],
)
def test_what_is_no_classifier_of_ours_is_refused(imported, dtype, shape, depth, cause):
    sketch = Sketch(dtype)
    x = sketch.input(*shape)
    for _ in range(depth):
        x = sketch.conv(x, 2)
    sketch.reduce("MEAN", x, [1, 2])
    with pytest.raises(InputError, match=cause):
        imported(sketch.content())


def fuzz(path, content, rounds, seed=0):
    """The share of damaged files that were refused. Nothing else may go wrong."""
    rng, refused = random.Random(seed), 0
    for _ in range(rounds):
        damaged = bytearray(content)
        for _ in range(rng.randint(1, 6)):
            damaged[rng.randrange(len(content) // 4) * 4] = rng.choice([0, 1, 2, 3, 9, 255])
        try:
            path.write_bytes(damaged)
            helpers.read(path)
        except InputError:
            refused += 1
    return refused / rounds


def test_damaged_files_are_imported_or_refused(tmp_path):
    assert 0.3 < fuzz(tmp_path / "m.tflite", residual().content(), 150) < 1
