"""The built wheel in the installs without TensorFlow, which `make small-environments` creates."""

import json
import subprocess
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def run(python, *words):
    command = [python, "-I", "-m", "omniflex_edge", *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]


@pytest.fixture
def six(digits, tmp_path):
    Image.fromarray(digits.test.pixels()[0, ..., 0]).save(tmp_path / "six.png")
    return tmp_path / "six.png"


def test_without_tensorflow(small_python, digits_bundle, six, tmp_path):
    python, bundle = small_python("no-tensorflow"), digits_bundle.path
    works = {row["name"]: row["works"] for row in run(python, "doctor")}
    assert (works["TensorFlow"], works["onnxruntime"]) == (False, True)
    options = ["--target", "nrf52840", "--out", tmp_path]
    timed = run(python, "profile", bundle, "--images", 4, *options)
    assert [row["format"] for row in timed] == ["onnx", "tflite", "c"]
    assert [row["fits"] for row in run(python, "budget", bundle, *options)] == [True, True]
    for format in ("c", "tflite", "onnx"):
        assert run(python, "predict", bundle, six, "--format", format)[0]["label"] == "6"


def test_with_only_tflite_runtime(small_python, digits_bundle, six, tmp_path):
    python, bundle = small_python("tflite-runtime"), digits_bundle.path
    (row,) = run(python, "profile", bundle, "--images", 4, "--out", tmp_path)
    runtime = row["timing"]["runtime"]
    assert (runtime["name"], runtime["version"]) == ("tflite-runtime", "2.14.0")
    assert run(python, "predict", bundle, six, "--format", "tflite")[0]["label"] == "6"


def test_the_wheel_holds_the_whole_package_and_nothing_else():
    wheels = list(ROOT.glob("dist/*.whl"))
    if not wheels:
        pytest.skip("`make small-environments` builds the wheel")
    files = (path for path in (ROOT / "omniflex_edge").rglob("*") if path.is_file())
    expected = {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    with zipfile.ZipFile(wheels[0]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
