import numpy as np
import pytest

from omniflex_edge.runtimes.c import CSession, ReferenceSession
from omniflex_edge.support.errors import InputError
from tests.backends.c import cases


@pytest.fixture
def library(tmp_path):
    return cases.write(cases.quantized(cases.SMALL), tmp_path, "eyes")


def test_the_compiled_library_equals_its_reference(library):
    pixels = cases.noise(cases.SMALL, 20)
    compiled, reference = CSession(library), ReferenceSession(library)
    assert np.array_equal(compiled.outputs(pixels), reference.outputs(pixels))
    assert np.array_equal(compiled.outputs(pixels[::-3]), reference.outputs(pixels)[::-3])
    probabilities = compiled.predict(pixels.astype(np.float32) / 255)
    assert np.allclose(probabilities.sum(1), 1)
    assert np.array_equal(probabilities.argmax(1), reference.outputs(pixels).argmax(1))


def test_images_of_another_shape_never_reach_the_c(library):
    with pytest.raises(InputError, match="takes 126 bytes"):
        CSession(library).outputs(np.zeros((1, 7, 9, 1), np.uint8))


def test_edited_c_is_not_run_on_the_host(library):
    source = library / "eyes.c"
    source.write_text("#error this was compiled\n")
    session, pixels = CSession(library), cases.noise(cases.SMALL)
    assert "not the bundle's" in session.info.provider
    assert np.array_equal(session.outputs(pixels), ReferenceSession(library).outputs(pixels))


def test_windows_line_ends_are_no_edit(library):
    source = library / "eyes.c"
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert "not the bundle's" not in CSession(library).info.provider
