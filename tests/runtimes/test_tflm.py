import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from omniflex_edge.runtimes.tflm import TflmSession
from omniflex_edge.support.errors import InputError
from tests.tflite.sketch import Sketch

pytest.importorskip("tflite_micro")


@pytest.fixture
def path(tmp_path):
    sketch = Sketch()
    x = sketch.conv(sketch.input(1, 6, 6, 1, scale=1 / 255, zero=-128), 8)
    sketch.softmax(sketch.dense(sketch.reshape(x, 1, 288), 5))
    (tmp_path / "model.tflite").write_bytes(sketch.content())
    return tmp_path / "model.tflite"


def test_it_agrees_with_litert(path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 6, 1))
    found = TflmSession(path).predict((pixels / 255).astype(np.float32))
    litert = Interpreter(str(path))
    litert.allocate_tensors()
    for image, probabilities in zip(pixels, found, strict=True):
        litert.set_tensor(0, (image[None] - 128).astype(np.int8))
        litert.invoke()
        expected = (litert.get_tensor(litert.get_output_details()[0]["index"])[0] + 128.0) / 256
        assert probabilities == pytest.approx(expected, abs=3 / 256)
    assert np.ptp(found, axis=0).max() > 6 / 256


def test_bad_arenas_and_images_are_refused(path):
    for size in (0, 500, 2**40):
        with pytest.raises(InputError, match="needs about"):
            TflmSession(path, size)
    with pytest.raises(InputError, match="shape"):
        TflmSession(path).run(np.zeros((1, 8, 8, 1), np.float32))
