import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.ccode import reference
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.models import fold
from omniflex_edge.models.importing import import_weights
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError
from tests.ccode import cases


def logit_error(model, folded, images):
    """The RMS error of the integer logits, as a share of the float logits' spread."""
    expected = np.log(fold.probabilities(folded, images.floats()).astype(np.float64) + 1e-30)
    found = reference.logits(model, images.pixels()) * model.logit_scale
    expected, found = (x - x.mean(1, keepdims=True) for x in (expected, found))
    return np.std(found - expected) / np.std(expected)


@pytest.mark.parametrize("seed", range(12))
def test_integer_logits_follow_the_float_ones(seed):
    spec = cases.random_spec(seed)
    folded, images = fold.fold(Weights.random(spec)), cases.split(cases.noise(spec, 520))
    assert logit_error(quantize(folded, images[:512]), folded, images[512:]) < 0.03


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
    folded = fold.fold(import_weights(shared / "models" / f"{name}.keras"))
    model, images = quantize(folded, dataset.train.shuffled(64)), dataset.test.shuffled(count)
    expected = fold.probabilities(folded, images.floats()).argmax(1)
    assert np.mean(reference.logits(model, images.pixels()).argmax(1) == expected) >= 0.97
    assert logit_error(model, folded, images[:20]) < 0.05


def test_quantizing_twice_gives_the_same_file(tmp_path, small):
    small.save(tmp_path / "first.npz")
    cases.quantized(cases.SMALL).save(tmp_path / "second.npz")
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second.npz").read_bytes()
    loaded, images = QuantizedModel.load(tmp_path / "first.npz"), cases.noise(cases.SMALL)
    assert np.array_equal(reference.logits(loaded, images), reference.logits(small, images))


@pytest.mark.parametrize("gain", [0, 1e-8, 1e3])
def test_extreme_weights_and_black_images_still_fit_32_bits(gain):
    arrays = {name: array * gain for name, array in Weights.random(cases.SMALL).arrays.items()}
    folded, black = fold.fold(Weights(cases.SMALL, arrays)), cases.noise(cases.SMALL, 2, 0)
    model = quantize(folded, cases.split(black))
    expected = fold.probabilities(folded, black.astype(np.float32))
    found = fold.softmax(reference.logits(model, black) * model.logit_scale)
    assert np.abs(found - expected).max() < 0.05


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("stem0_multiplier", 2**20, "sums of convolution 1"),
        ("stem1_bias", -(2**31), "sums of convolution 2"),
        ("stem1_weights", -128, "stem1_weights"),
        ("query_multiplier", 2**20, "query sums"),
        ("sharpness", 2**20, "sharpness"),
        ("skip", 2**24, "residual"),
        ("epsilon", 0, "epsilon"),
        ("head_bias", 2**31 - 1, "head's bias"),
    ],
)
def test_a_model_that_could_overflow_is_refused(small, name, value, cause):
    arrays = small.arrays | {name: np.full_like(small.arrays[name], value)}
    with pytest.raises(InputError, match=f"{cause}.*32-bit"):
        QuantizedModel(small.spec, arrays, small.logit_scale)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": np.int32(2)}, "upgrade"),
        ({"head_bias": np.zeros(9, np.int32)}, "head_bias"),
        ({"head_bias": np.array([{}, {}, {}])}, "Object arrays"),
        ({"logit_scale": np.float64("nan")}, "logit scale"),
    ],
)
def test_a_bad_data_file_is_refused(tmp_path, small, change, cause):
    path = tmp_path / "quantized.npz"
    small.save(path)
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        QuantizedModel.load(path)
