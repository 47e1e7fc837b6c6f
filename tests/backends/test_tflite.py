import subprocess

import numpy as np
import pytest

from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.graph import Network, passes
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.runtimes.tflm import TflmSession
from omniflex_edge.tflite.read import read
from tests.graph.random_graphs import VARIANTS, random_network
from tests.helpers import probabilities

# Model, picture, stem, heads, position bias, classes and tiles.
CASES = {
    "graph alone": ("omnivig", (9, 7, 3), "5x3s2,6x2s1", 4, True, 3, 1),
    "uneven padding": ("flexivit", (18, 13, 1), "12x7s4", 3, False, 5, 1),
    "uneven tiles": ("hybrid", (9, 7, 2), "4x3s1,16x3s2", 2, True, 4, 3),
    "nested concatenation": ("hybrid", (7, 7, 1), "8x3s1", 1, False, 2, 23),
    "rows past 512": ("hybrid", (24, 24, 1), "8x3s1", 1, False, 4, 2),
    "many classes": ("omnivig", (6, 6, 3), "16x3s1", 4, False, 600, 1),
}
CASES |= {f"random graph {seed}": seed for seed in [*range(18), *VARIANTS]}
TOLERANCE = {8: 0.08, 16: 0.02}
OLD_RUNTIME = """
import sys, numpy, pathlib
from omniflex_edge.runtimes.tflite import TfliteSession
path, images = pathlib.Path(sys.argv[1]), numpy.load(sys.argv[2])
found = [TfliteSession(path, reference=plain).predict(images) for plain in (False, True)]
numpy.save(sys.argv[3], found)
"""


@pytest.fixture(scope="module", params=[(c, b) for c in CASES for b in (8, 16)], ids=str)
def built(request, tmp_path_factory):
    """A file of random weights, images with constant ones among them, and the float answers."""
    case, bits = request.param
    if not isinstance(CASES[case], tuple):
        network, tiles, tolerance = random_network(CASES[case]), 2, 0.08
    else:
        name, shape, stem, heads, position, classes, tiles = CASES[case]
        spec = ModelSpec.create(
            model=name,
            input_shape=shape,
            classes=classes,
            stem=parse_stem(stem),
            heads=heads,
            position=position,
        )
        network, tolerance = Network.random(spec.graph), TOLERANCE[bits]
    rng, shape = np.random.default_rng(0), network.graph.input_shape
    images = (rng.random((24, *shape)) * rng.random((24, 1, 1, 1))).astype(np.float32)
    calibration = TfliteCalibration.of(calibrate_on_pictures(passes.fold(network), images))
    images = images[:6]
    images[:3] = np.reshape([0, 0.5, 1], (3, 1, 1, 1))
    path = tmp_path_factory.mktemp("graph") / "model.tflite"
    path.write_bytes(lower.build(calibration, bits, tiles))
    return path, images, probabilities(network, images), tolerance


@pytest.mark.parametrize("reference", [False, True])
def test_on_litert(built, reference):
    path, images, expected, tolerance = built
    found = TfliteSession(path, reference=reference).predict(images)
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_on_tflite_micro(built):
    pytest.importorskip("tflite_micro")
    path, images, expected, tolerance = built
    np.testing.assert_allclose(TflmSession(path).predict(images), expected, atol=tolerance)


def test_on_tflite_runtime(built, small_python):
    path, images, expected, tolerance = built
    files = path.with_name("images.npy"), path.with_name("found.npy")
    np.save(files[0], images)
    command = [small_python("tflite-runtime"), "-I", "-c", OLD_RUNTIME, path, *files]
    subprocess.run(command, check=True)
    np.testing.assert_allclose(np.load(files[1]), [expected] * 2, atol=tolerance)


def test_it_holds_only_integers_and_builtin_operators(built):
    parsed = read(built[0].read_bytes())
    assert [t.dtype for t in (*parsed.inputs, *parsed.outputs)] == ["int8", "int8"]
    for operator in parsed.operators:
        assert not operator.name.startswith("CUSTOM")
        assert all(t.dtype.startswith("int") for t in (*operator.inputs, *operator.outputs) if t)
