import dataclasses

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.ccode import diagnosis, reference
from omniflex_edge.ccode.calibrate import Rounding
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.graph import softmax
from omniflex_edge.models.importing import import_weights
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate, calibrate_on_pictures
from omniflex_edge.support.errors import InputError
from tests.ccode import cases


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
    weights = import_weights(shared / "models" / f"{name}.keras")
    model, images = quantize(weights, dataset.train.shuffled(64)), dataset.test.shuffled(count)
    expected = weights.folded.logits(images.floats()).argmax(1)
    assert np.mean(reference.logits(model, images.pixels()).argmax(1) == expected) >= 0.97
    assert cases.logit_error(model, weights, images[:20].pixels()) < 0.05


def test_quantizing_twice_gives_the_same_file(tmp_path, small):
    small.save(tmp_path / "first.npz")
    cases.quantized(cases.SMALL).save(tmp_path / "second.npz")
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second.npz").read_bytes()
    loaded, images = QuantizedModel.load(tmp_path / "first.npz"), cases.noise(cases.SMALL)
    assert np.array_equal(reference.logits(loaded, images), reference.logits(small, images))


@pytest.mark.parametrize("gain", [0, 1e-8, 1e3])
def test_extreme_weights_and_black_images_still_fit_32_bits(gain):
    arrays = {name: array * gain for name, array in Weights.random(cases.SMALL).arrays.items()}
    weights, black = Weights(cases.SMALL, arrays), cases.noise(cases.SMALL, 2, 0)
    model = quantize(weights, cases.split(black))
    expected = weights.folded.probabilities(black.astype(np.float32))
    found = softmax(reference.logits(model, black) * model.logit_scale)
    assert np.abs(found - expected).max() < 0.05


def test_dead_and_unread_channels_go_and_no_logit_changes():
    spec = cases.spec_of("omnivig", (9, 8, 1), "12x3s1,dw3s1,8x1s1,8x3s1:linear,add1,6x3s2")
    arrays = Weights.random(spec).arrays
    arrays["stem0_kernel"][..., :3], arrays["stem0_bias"][:3] = 0, (-1, 0, 1)
    arrays["stem2_kernel"][:, :, 3:5] = 0
    arrays["stem3_kernel"][:, :, 0] = arrays["stem5_kernel"][:, :, :2] = 0
    weights, images = Weights(spec, arrays), cases.split(cases.noise(spec, 16))
    calibration = calibrate_on_pictures(weights.folded, images.floats())
    whole, pruned = Rounding(spec, calibration).model, quantize(weights, calibration)
    # Channel 2 is constant too, but differs from the padding that the depthwise layer sees.
    assert [node.channels for node in pruned.graph.nodes[:6]] == [8, 8, 7, 7, 7, 6]
    assert np.array_equal(*(reference.logits(m, images.pixels()) for m in (whole, pruned)))


def test_a_model_calibrated_in_dim_light_keeps_up_in_bright():
    weights, dim = Weights.random(cases.SMALL), cases.noise(cases.SMALL, 64, 60)
    assert cases.logit_error(quantize(weights, cases.split(dim)), weights, 4 * dim[:8]) < 0.05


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
    assert cases.logit_error(quantize(weights, cases.split(soft)), weights, sharp) < 0.05


def test_the_diagnosis_shows_where_values_leave_their_calibrated_range():
    weights, pixels = Weights.random(cases.SMALL), cases.noise(cases.SMALL, 64)
    images = pixels / 255
    good = diagnosis.layer_errors(
        weights, calibrate(weights.folded, images, images[:0]), pixels[:4]
    )
    names = [each.name for each in good]
    assert names[:2] == ["stem0", "position"]
    assert {"attention/queries", "attention/context", "head"} < set(names)
    assert all(0 < each.error < 3 for each in good)
    flat = diagnosis.layer_errors(
        weights, calibrate(weights.folded, images * 0 + 1, images[:0]), pixels[:4]
    )
    assert flat[0].error > 5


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
        ("head", "bias", 2**31 - 1, "logits"),
    ],
)
def test_a_model_that_could_overflow_is_refused(small, name, part, value, cause):
    own = small.numbers[name] | {part: np.full_like(small.numbers[name][part], value)}
    with pytest.raises(InputError, match=f"{cause}.*32-bit"):
        dataclasses.replace(small, numbers=small.numbers | {name: own})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": np.int32(3)}, "upgrade"),
        ({"head/bias": np.zeros(9, np.int32)}, "head/bias"),
        ({"head/bias": np.array([{}, {}, {}])}, "Object arrays"),
        ({"logit_scale": np.float64("nan")}, "logit scale"),
    ],
)
def test_a_bad_data_file_is_refused(tmp_path, small, change, cause):
    path = tmp_path / "quantized.npz"
    small.save(path)
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        QuantizedModel.load(path)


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
    path = tmp_path / "quantized.npz"
    small.save(path)
    arrays = dict(np.load(path))
    edited = arrays["graph"].tobytes().replace(old, new, 1)
    np.savez(path, **arrays | {"graph": np.frombuffer(edited, np.uint8)})
    with pytest.raises(InputError, match=r"does not suit|too large"):
        QuantizedModel.load(path)
