import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omniflex_edge

STORED = Path(__file__).parents[1] / "fixtures/v1/bundle"
FRAME = ["--frame-format=rgb565-be", "--frame-width=24", "--frame-height=16"]


@pytest.fixture
def pictures(digits, tmp_path):
    """Test digits as a user has them: larger, in colour, and with spaces in their names."""
    paths = [tmp_path / f"chiffre n° {index}.PNG" for index in range(4)]
    for path, pixels in zip(paths, digits.test.pixels(), strict=False):
        Image.fromarray(pixels[..., 0]).convert("RGB").resize((64, 64), Image.NEAREST).save(path)
    return paths


@pytest.mark.parametrize("format", ["c", "tflite", "onnx", "savedmodel"])
def test_each_format_gives_the_float_answers(digits_bundle, digits, pictures, format):
    expected = digits_bundle.model().served.predict(digits.test[:4].floats())
    rows = omniflex_edge.predict(digits_bundle, pictures, format=format).rows
    assert [row.index for row in rows] == list(expected.argmax(1))
    assert [row.probability for row in rows] == pytest.approx(expected.max(1), abs=0.1)


def test_the_command_prefers_c(cli, digits_bundle, pictures):
    document = json.loads(cli("predict", digits_bundle.path, pictures[0], "--json").stdout)
    (row,) = document["rows"]
    assert document["format"] == "c"
    assert (row["file"], row["class"], row["label"]) == (pictures[0].name, 6, "6")


def test_a_broken_picture_is_named(cli, digits_bundle, pictures):
    pictures[1].write_bytes(pictures[1].read_bytes()[:60])
    result = cli("predict", digits_bundle.path, *pictures)
    assert (result.exit_code, result.stdout) == (2, "")
    assert pictures[1].name in result.stderr


def test_folders_and_zip_files_stand_for_their_pictures(cli, pictures, tmp_path):
    (tmp_path / "notes.txt").write_text("not a picture")
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.write(pictures[0], f"inner/{pictures[1].name}")
    result = cli("predict", STORED, tmp_path, "more.zip", "--save-input=seen", "--json")
    *rows, zipped = json.loads(result.stdout)["rows"]
    assert [row["file"] for row in rows] == [path.name for path in pictures]
    assert zipped["file"] == f"more.zip/inner/{pictures[1].name}"
    assert zipped["probabilities"] == rows[0]["probabilities"]
    saved = [np.array(Image.open(row["saved_input"])).tolist() for row in (*rows[:2], zipped)]
    assert saved[0] == saved[2] != saved[1]


def test_it_says_when_it_is_not_sure(cli, pictures):
    rows = omniflex_edge.predict(STORED, pictures).rows
    assert [row.sure for row in rows] == [row.probability >= 0.8 for row in rows]
    second = sorted(row.probability for row in rows)[1]
    text = cli("predict", STORED, *pictures, f"--threshold={second}").stdout
    assert text.count("not sure") == 1 and "Not sure of 1 of 4" in text


def test_a_raw_frame_is_classified_and_shown_as_the_model_saw_it(cli, digits, tmp_path):
    six = digits.test.pixels()[0, ..., 0]
    gray = six.repeat(2, 0).repeat(3, 1).astype(np.uint16)
    words = (gray >> 3 << 11 | gray >> 2 << 5 | gray >> 3).astype(">u2")
    rows = np.pad(words.view(np.uint8), ((0, 0), (0, 5)), constant_values=255)
    (tmp_path / "frame.bin").write_bytes(rows.tobytes())
    options = [*FRAME, "--frame-stride=53", "--save-input=seen.png", "--json"]
    (row,) = json.loads(cli("predict", STORED, "frame.bin", *options).stdout)["rows"]
    assert row["label"] == "6"
    assert np.array(Image.open("seen.png")) == pytest.approx(six.astype(int), abs=5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["frame.bin", *FRAME], "frame.bin: a rgb565-be frame 24 wide and 16 high takes 768 bytes"),
        (["frame.bin", *FRAME[1:]], "needs --frame-format"),
        (["frame.bin"], "--frame-format"),
        ([".", "--save-input=one.png"], "must name a folder"),
        (["chiffre n° 0.PNG", "--save-input=./chiffre n° 0.PNG"], "would overwrite"),
    ],
)
def test_bad_input_is_named(cli, pictures, tmp_path, words, cause):
    (tmp_path / "frame.bin").write_bytes(bytes(700))
    result = cli("predict", STORED, *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
