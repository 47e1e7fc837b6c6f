import json

import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge.models import fold


@pytest.fixture
def pictures(digits, tmp_path):
    """Test digits as a user has them: larger, in colour, and with spaces in their names."""
    paths = [tmp_path / f"chiffre n° {index}.PNG" for index in range(4)]
    for path, pixels in zip(paths, digits.test.pixels(), strict=False):
        Image.fromarray(pixels[..., 0]).convert("RGB").resize((64, 64), Image.NEAREST).save(path)
    return paths


@pytest.mark.parametrize("format", ["c", "tflite", "onnx", "savedmodel"])
def test_each_format_gives_the_float_answers(digits_bundle, digits, pictures, format):
    expected = fold.probabilities(fold.fold(digits_bundle.weights()), digits.test[:4].floats())
    rows = omniflex_edge.predict(digits_bundle, pictures, format=format).rows
    assert [row.index for row in rows] == list(expected.argmax(1))
    assert [row.probability for row in rows] == pytest.approx(expected.max(1), abs=0.1)


def test_the_command_prefers_c(cli, digits_bundle, pictures):
    document = json.loads(cli("predict", digits_bundle.path, pictures[0], "--json").stdout)
    (row,) = document["rows"]
    assert document["format"] == "c"
    assert (row["file"], row["class"], row["label"]) == (str(pictures[0]), 6, "6")


def test_a_broken_picture_is_named(cli, digits_bundle, pictures):
    pictures[1].write_bytes(pictures[1].read_bytes()[:60])
    result = cli("predict", digits_bundle.path, *pictures)
    assert (result.exit_code, result.stdout) == (2, "")
    assert pictures[1].name in result.stderr
