import dataclasses

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.backends.c import diagnosis
from omniflex_edge.backends.c.quantizer import Quantizer, quantize
from omniflex_edge.firmware.library import DATA_FILE, Library
from omniflex_edge.graph import IMAGE, PIXELS, softmax
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate, calibrate_on_pictures
from omniflex_edge.support.errors import InputError
from tests.backends.c import cases
from tests.helpers import imported, probabilities


@pytest.mark.parametrize(
    ("name", "data", "count"),
    [
        ("omnivig-digits", "digits", 360),
        ("flexivit-digits", "digits", 360),
        ("hybrid-digits", "digits", 360),
        ("hybrid-usps", "usps", 60),
        ("hybrid-cifar10", "cifar10.npz", 4),
    ],
)
def test_trained_models_keep_their_answers(shared, name, data, count):
    """A sample. benchmarks/c_library.py has all six models, on more images."""
    source = shared / "data" / "samples" / data if data.endswith(".npz") else data
    dataset = datasets.load(source, shared / "data")
    weights = imported(shared / "models" / f"{name}.keras")
    model, images = (
        cases.calibrated(weights.network, dataset.train.shuffled(64).pixels()),
        dataset.test.shuffled(count),
    )
    expected = weights.folded.predict(images.floats()).argmax(1)
    assert np.mean(model.run(images.pixels()).argmax(1) == expected) >= 0.97
    assert cases.logit_error(model, weights.network, images[:20].pixels()) < 0.05


def test_quantizing_twice_gives_the_same_file(tmp_path, small):
    first, second = (
        cases.write(small, tmp_path / "1"),
        cases.write(cases.quantized(cases.SMALL), tmp_path / "2"),
    )
    assert (first / DATA_FILE).read_bytes() == (second / DATA_FILE).read_bytes()
    loaded, images = Library.load(first).program, cases.noise(cases.SMALL)
    assert np.array_equal(loaded.run(images), small.run(images))


@pytest.mark.parametrize("gain", [0, 1e-8, 1e3])
def test_extreme_weights_and_black_images_still_fit_32_bits(gain):
    arrays = {name: array * gain for name, array in Weights.random(cases.SMALL).arrays.items()}
    weights, black = Weights(cases.SMALL, arrays), cases.noise(cases.SMALL, 2, 0)
    model = cases.calibrated(weights.network, black)
    expected = probabilities(weights.folded, black.astype(np.float32))
    found = softmax(model.decode(model.run(black)))
    assert np.abs(found - expected).max() < 0.05


def test_dead_and_unread_channels_go_and_no_logit_changes():
    spec = cases.spec_of("omnivig", (9, 8, 1), "12x3s1,dw3s1,8x1s1,8x3s1:linear,add1,6x3s2")
    arrays = Weights.random(spec).arrays
    arrays["stem0_kernel"][..., :3], arrays["stem0_bias"][:3] = 0, (-1, 0, 1)
    arrays["stem2_kernel"][:, :, 3:5] = 0
    arrays["stem3_kernel"][:, :, 0] = arrays["stem5_kernel"][:, :, :2] = 0
    weights, images = Weights(spec, arrays), cases.noise(spec, 16)
    calibration = calibrate_on_pictures(weights.folded, images / 255)
    whole, pruned = Quantizer(calibration).program, quantize(calibration)
    # Channel 2 is constant too, but differs from the padding that the depthwise layer sees.
    assert [node.channels for node in pruned.graph.nodes[:6]] == [8, 8, 7, 7, 7, 6]
    assert np.array_equal(*(m.run(images) for m in (whole, pruned)))


def test_a_model_calibrated_in_dim_light_keeps_up_in_bright():
    weights, dim = Weights.random(cases.SMALL), cases.noise(cases.SMALL, 64, 60)
    assert (
        cases.logit_error(cases.calibrated(weights.network, dim), weights.network, 4 * dim[:8])
        < 0.05
    )


def test_a_model_calibrated_on_soft_pictures_keeps_up_on_sharp_ones():
    """Its first layer finds edges, of which the calibration pictures have almost none."""
    spec = cases.spec_of("omnivig", (16, 16, 1), "8x3s1:valid,8x3s2")
    arrays = Weights.random(spec).arrays
    arrays["stem0_kernel"] -= arrays["stem0_kernel"].mean((0, 1))
    arrays["stem0_bias"] *= 0
    weights, rng = Weights(spec, arrays), np.random.default_rng(0)
    ramps = np.linspace(
        rng.uniform(0, 255, (64, 1, 1)), rng.uniform(0, 255, (64, 1, 1)), 16, axis=1
    )
    soft = ramps.repeat(16, 2).astype(np.uint8)
    sharp = rng.integers(70, 180, (8, 4, 4, 1)).repeat(4, 1).repeat(4, 2).astype(np.uint8)
    assert cases.logit_error(cases.calibrated(weights.network, soft), weights.network, sharp) < 0.05


def test_the_diagnosis_shows_where_values_leave_their_calibrated_range():
    weights, pixels = Weights.random(cases.SMALL), cases.noise(cases.SMALL, 64)
    images = pixels / 255

    def errors(samples):
        calibration = calibrate(weights.folded, {IMAGE: PIXELS}, [samples], [samples[:0]])
        found = diagnosis.layer_errors(Quantizer(calibration), images[:4])
        return {name: error for name, _, error in found}

    good = errors(images)
    assert {"position", "head"} < set(good)
    assert all(0 < error < 3 for error in good.values())
    assert errors(images * 0 + 1)["stem0"] > 5


@pytest.mark.parametrize(
    ("name", "part", "value", "cause"),
    [
        ("stem0", "multiplier", 2**20, "sums of the layer stem0"),
        ("position", "bias", -(2**31), "sums of the layer position"),
        ("attention", "query_weights", -128, "query weights"),
        ("attention", "query_multiplier", 2**20, "query sums"),
        ("attention", "sharpness", 2**20, "sharpness"),
        ("attention", "skip", 2**24, "residual"),
        ("attention", "epsilon", 0, "epsilon"),
        ("head", "bias", 2**31 - 1, "outputs"),
    ],
)
def test_a_model_that_could_overflow_is_refused(small, name, part, value, cause):
    own = small.numbers[name] | {part: np.full_like(small.numbers[name][part], value)}
    with pytest.raises(InputError, match=f"{cause}.*32-bit"):
        dataclasses.replace(small, numbers=small.numbers | {name: own})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": np.int32(4)}, "upgrade"),
        ({"head/bias": np.zeros(9, np.int32)}, "head/bias"),
        ({"head/bias": np.array([{}, {}, {}])}, "Object arrays"),
        ({"outputs": np.array([[np.nan, 0]])}, "scales of its ends"),
    ],
)
def test_a_bad_data_file_is_refused(tmp_path, small, change, cause):
    path = cases.write(small, tmp_path) / DATA_FILE
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        Library.load(tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"inputs":["stem0"]', b'"inputs":["head"]'),
        (b'"attention",0,10', b'"attention",1,10'),
        (b'"kind":"contrast"', b'"kind":"sum"'),
        (b'"stride":[1,1]', b'"stride":[1,99999]'),
    ],
)
def test_an_edited_graph_is_refused_before_it_can_become_c(tmp_path, small, old, new):
    path = cases.write(small, tmp_path) / DATA_FILE
    arrays = dict(np.load(path))
    edited = arrays["graph"].tobytes().replace(old, new, 1)
    np.savez(path, **arrays | {"graph": np.frombuffer(edited, np.uint8)})
    with pytest.raises(InputError, match=r"does not suit|too large"):
        Library.load(tmp_path)
