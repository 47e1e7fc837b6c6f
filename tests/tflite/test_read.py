import random

import numpy as np
import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.tflm import arena, estimate
from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import read
from tests.tflite.sketch import Sketch, random_attention, random_audio, random_cnn, random_rare


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_macs_and_parameters(dtype):
    sketch = Sketch(dtype)
    x = sketch.depthwise(sketch.conv(sketch.input(1, 8, 8, 3), 4, stride=2), multiplier=2)
    x = sketch.reshape(x, 1, 16, 8)
    sketch.dense(sketch.matmul(x, x, adj_y=True), 5)
    model = read.read(sketch.content())
    macs = [16 * 4 * 27, 16 * 8 * 9, 0, 16 * 16 * 8, 16 * 16 * 5]
    parameters = [4 * 27 + 4, 8 * 9 + 8, 0, 0, 16 * 5 + 5]
    assert [op.macs for op in model.operators] == macs
    assert [op.parameters for op in model.operators] == parameters
    assert (model.macs, model.parameters) == (sum(macs), sum(parameters))


def test_macs_of_recurrent_layers():
    sketch = Sketch()
    x = sketch.reshape(sketch.lstm(sketch.input(2, 5, 3), 7), 2, 35)
    sketch.svdf(x, 6, memory=4, rank=2)
    model = read.read(sketch.content())
    assert [op.macs for op in model.operators] == [2 * 5 * 4 * 7 * (3 + 7), 0, 2 * 12 * (35 + 4)]
    assert model.parameters == 4 * 7 * (3 + 7 + 1) + 12 * (35 + 4) + 6


@pytest.mark.parametrize(
    "name", ["CUSTOM:Mine", "CONV_3D", "RNN", "STABLEHLO_DOT_GENERAL", "WHILE"]
)
def test_macs_that_are_not_counted_are_unknown(name):
    sketch = Sketch()
    sketch.unary(name, sketch.dense(sketch.input(1, 4), 4))
    model = read.read(sketch.content())
    assert ([op.macs for op in model.operators], model.macs) == ([16, None], None)


def test_shared_weights_count_once():
    sketch = Sketch()
    bias = sketch.tensor([6], data=range(6))
    sketch.binary("ADD", sketch.binary("ADD", sketch.input(1, 6), bias), bias)
    assert read.read(sketch.content()).parameters == 6


def test_values_quantization_and_options():
    sketch = Sketch()
    x = sketch.depthwise(sketch.input(1, 9, 9, 2), multiplier=2, stride=2, same=False)
    sketch.operators[0].builtinOptions.fusedActivationFunction = 3
    scaled = sketch.tensor([2, 1, 4], scale=[0.5, 0.25], zero=7, data=range(8))
    sketch.softmax(sketch.concatenate([sketch.reduce("MEAN", x, [1, 2], keep=True)] * 2, -1))
    model = read.read(sketch.content())
    depthwise, mean, joined, softmax = (op.options for op in model.operators)
    assert depthwise == read.OperatorOptions(
        (3, 3), (2, 2), padding="valid", activation="RELU6", depth_multiplier=2
    )
    assert (mean.keep_dims, joined.axis, softmax.beta) == (True, -1, 1)
    assert model.operators[0].inputs[1].quantized_axis == 3
    tensor = model.tensors[scaled]
    np.testing.assert_array_equal(tensor.values, np.int8(range(8)).reshape(2, 1, 4), strict=True)
    assert (tensor.scales.tolist(), tensor.zero_points.tolist()) == ([0.5, 0.25], [7, 7])
    with pytest.raises(InputError, match="holds 0 bytes of values, where its shape needs 162"):
        model.inputs[0].values  # noqa: B018


def test_faults_are_named():
    with pytest.raises(InputError, match=r"notes\.txt is not a \.tflite file"):
        read.read(b"some text that is no model", "notes.txt")
    with pytest.raises(InputError, match="cut short"):
        read.read(random_cnn(0).content()[:-100])
    sketch = Sketch()
    sketch.add("CONV_2D", [sketch.input(1, 4)], [sketch.tensor([1, 4])])
    with pytest.raises(InputError, match=r"operator 0 \(CONV_2D\)"):
        read.read(sketch.content())


def test_a_graph_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(read, "MAX_OPERATORS", 20)
    with pytest.raises(InputError, match="operators; the limit is 20"):
        read.read(random_attention(0, tiles=5).content())


def test_damaged_files_give_a_budget_or_an_input_error():
    rng, parts = random.Random(0), [targets.load("apollo510"), targets.load("nrf52840")]
    files = [
        random_cnn(3).content(),
        random_cnn(8).content(),
        random_attention(1, tiles=1).content(),
        *(make(seed).content() for make in (random_rare, random_audio) for seed in range(3)),
    ]
    refused = 0
    for _ in range(300):
        content = bytearray(rng.choice(files))
        for _ in range(rng.choice([1, 3, 10])):
            # The tables are at the two ends of a file, and the weights between them.
            content[rng.randrange(-3000, 1000) % len(content)] = rng.choice(
                [0, 1, 2, 255, rng.randrange(256)]
            )
        try:
            model = read.read(bytes(content))
        except InputError:
            refused += 1
        else:
            assert len(estimate.budget(model, "model", parts).rows) == 2
            assert arena.arena_bytes(model, "host") > 0
    assert 30 < refused < 270
