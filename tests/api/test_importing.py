import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.api.importing import (
    check_backbone,
    check_pixel_range,
    import_model,
    parse_pixel_range,
    read_class_names,
)
from omniflex_edge.graph import ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.importers import pixels
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from tests.models.foreign_models import KERAS2

NAMES = ("cat", "big dog", "émeu")


@pytest.mark.parametrize("text", ["-1..1", "-1,1", "[-1.0, 1.0]", "-1 to 1", "-1-1", (-1, 1)])
def test_pixel_ranges_as_people_type_them(text):
    assert parse_pixel_range(text) == (-1, 1)


@pytest.mark.parametrize("text", ["255", "1..1", "0..nan", "0,1,2", "", (0, np.inf), (1,)])
def test_what_is_no_pixel_range(text):
    with pytest.raises(InputError, match="is not a pixel range"):
        parse_pixel_range(text)


@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\némeu",
        "\ufeffcat \r\nbig dog\r\n\r\némeu\r\n\r\n",
        "0 cat\n1 big dog\n2 émeu\n",
        'cat, "big dog", émeu\n',
    ],
)
def test_class_names_in_a_file(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_class_names(str(tmp_path / "labels.txt"), 3) == NAMES


def test_class_names_as_text_or_a_list():
    assert read_class_names("cat, big dog,émeu", 3) == read_class_names(NAMES, 3) == NAMES
    assert len(read_class_names(",".join(f"class{n}" for n in range(1000)), 1000)) == 1000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a,b", "gives 2 class names, but the model has 3"),
        ("a,b,a", "the name 'a' twice"),
        ("a,,b", "an empty"),
        ("missing.txt", "missing.txt does not exist"),
    ],
)
def test_class_names_that_do_not_suit(given, cause):
    with pytest.raises(InputError, match=cause):
        read_class_names(given, 3)


@pytest.mark.parametrize("taken", pixels.USUAL)
def test_a_wrong_pixel_range_is_pointed_out(digits, caplog, taken):
    """The model picks the nearest class mean, for pixels from 0 to 255."""
    flat, labels = digits.train.floats().reshape(-1, 64) * 255, digits.train.labels
    means = np.stack([flat[labels == label].mean(0) for label in range(10)], 1)
    builder = Builder(digits.input_shape)
    builder.add(pixels.NODE, ops.Scale(gain=(taken[1] - taken[0],), offset=(taken[0],)))
    builder.add("dense", ops.Dense(channels=10))
    arrays = {"dense_kernel": means, "dense_bias": -(means**2).sum(0) / 2}
    check_pixel_range(Weights(ModelSpec.imported(builder.graph(), "means", ""), arrays), digits)
    assert ("--pixel-range=0..255" in caplog.text) == (taken != (0, 255))


def test_a_file_that_crashes_hdf5_is_called_damaged(tmp_path):
    content = bytearray((KERAS2 / "transfer.h5").read_bytes())
    content[content.index(b"layer_names") + 17] = 18  # The attribute's type does not exist.
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.h5 is damaged"):
        import_model(tmp_path / "m.h5")
    with pytest.raises(InputError, match=r"m\.h5 is damaged"):
        check_backbone(f"{tmp_path}/m.h5:2")
