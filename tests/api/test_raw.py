"""Models that are no classifiers, and PyTorch's classifiers, as a user exports and runs them."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge import InputError
from omniflex_edge.store.formats import PACKAGES
from tests.backends.c import cases
from tests.cortexm.board.test_port import Cable, build
from tests.importers import onnx_graphs as graphs
from tests.importers.onnx_graphs import Sketch, share_of_spread

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SELFTEST = """
#include "selftest/model_selftest.h"
static int32_t workspace[MODEL_WORKSPACE_BYTES / 4] __attribute__((aligned(16)));
int main(void) { return model_selftest(workspace, 0, 0); }
"""
CAMERA = """
#include <stdio.h>
#include "camera/model_camera.h"
static uint8_t frame[16 * 12 * 3];
static int8_t input[MODEL_INPUT_BYTES];
int main(void) {
    if (!fread(frame, sizeof frame, 1, stdin)) return 1;
    if (model_from_frame(frame, MODEL_FRAME_RGB888, 16, 12, 48, input)) return 1;
    return !fwrite(input, sizeof input, 1, stdout);
}
"""


def saved(model, folder):
    """The file, with calibration inputs beside it."""
    onnx.save(model, folder / "m.onnx")
    np.savez(folder / "inputs.npz", *graphs.inputs_for(model, 96))
    return {"weights": folder / "m.onnx", "calibration": folder / "inputs.npz"}


def run_c(library, main, *sources, given=b""):
    cases.need("gcc")
    (program := library.parent.parent / "main.c").write_text(main)
    command = ["gcc", f"-I{library}", *cases.WARNINGS, program, *(library / x for x in sources)]
    subprocess.run(command, cwd=program.parent, check=True)
    return subprocess.check_output(program.parent / "a.out", input=given)


@pytest.fixture(scope="module")
def model():
    """A sensor's window and a vector in, and a sequence and two probabilities out."""
    s = Sketch(0, window=(3, 600), side=(2,))
    x = s.add("Tanh", s.conv("window", 6, 5, strides=[4]))
    pooled = s.add("Concat", s.add("ReduceMax", x, [2], keepdims=0), "side", axis=1)
    return s.model(s.conv(x, 2, 3), s.add("Sigmoid", s.add("MatMul", pooled, s.weights(8, 2))))


@pytest.fixture(scope="module")
def bundle(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    return omniflex_edge.export(**saved(model, folder), out=folder / "bundle", package=PACKAGES)


@pytest.mark.parametrize("format", ["c", "tflite", "onnx", "savedmodel"])
def test_each_format_gives_the_files_own_outputs(cli, bundle, model, format):
    np.savez("x.npz", **dict(zip(("window", "side"), x := graphs.inputs_for(model, 6, 1))))  # noqa: B905
    done = cli("predict", bundle.path, "x.npz", "--format", format, "--save-output=y.npz", "--json")
    found = list(np.load("y.npz").values())
    assert [y.shape for y in found] == [(6, 2, 150), (6, 2)]
    assert share_of_spread(graphs.end_to_end(found), graphs.outputs_of(model, x)) < 0.1
    np.testing.assert_allclose(json.loads(done.stdout)["rows"][5]["outputs"][1], found[1][5])


def test_the_manifest_has_each_outputs_error_and_each_layers(bundle):
    checked = bundle.manifest.artifacts["c"].verification
    assert checked.reference == "onnxruntime" and checked.layer_errors
    assert [0 < output.share < 0.1 for output in checked.outputs] == [True, True]


def test_the_self_test_passes_and_the_packages_compile(bundle):
    assert run_c(bundle.path / "c", SELFTEST, "model.c", "selftest/model_selftest.c") == b""
    sketch = next(bundle.path.glob("arduino/*"))
    assert {path.name for path in (sketch / "examples").iterdir()} == {"SelfTest", "Runner"}
    for place in bundle.manifest.artifacts["c"].packages.values():
        sources = (bundle.path / place).glob("src/**/*.c")
        subprocess.run(["gcc", "-fsyntax-only", *cases.WARNINGS, *sources], check=True)


def test_budget_and_profile(cli, bundle):
    rows = omniflex_edge.budget(bundle.path, target="stm32f446").rows
    ours, theirs = (next(row for row in rows if row.engine == each) for each in ("c", "tflm"))
    assert 0 < ours.cycles < theirs.cycles and 600 < ours.ram_bytes < theirs.ram_bytes
    done = cli("profile", bundle.path, "--device=cpu", "--runtime=c", "--json")
    assert done.exit_code == 0, done.stderr


def test_a_board_is_checked_and_timed(cli, bundle, tmp_path):
    cable = Cable(build(bundle.path / "c", tmp_path))
    try:
        done = cli("profile", bundle.path, "--port", cable.port, "--images", 2)
    finally:
        cable.close()
    assert done.exit_code == 0, done.stderr


def test_what_needs_classes_or_pictures_says_so(cli, bundle):
    Image.new("RGB", (8, 8)).save("a.png")
    np.save("one.npy", np.zeros((4, 3, 600)))
    np.savez("turned.npz", np.zeros((4, 600, 3)), np.zeros((4, 2)))
    for *words, cause in [
        ("evaluate", "digits", "task is raw"),
        ("predict", "a.png", "not known to take one picture"),
        ("predict", "one.npy", "has 2 inputs"),
        ("predict", "turned.npz", "(samples, 3, 600)"),
    ]:
        done = cli(words[0], bundle.path, words[1])
        assert done.exit_code == 2 and cause in done.stderr, done.stderr


def test_a_float_model_is_not_rounded_without_inputs(bundle, tmp_path):
    with pytest.raises(InputError, match="--calibration"):
        omniflex_edge.export(weights=bundle.path.parent / "m.onnx", format="c", out=tmp_path)


@pytest.mark.parametrize(("names", "task"), [(None, "raw"), ("good,bad", "classify")])
def test_a_linear_last_unit_is_a_regression_unless_it_has_names(tmp_path, names, task):
    s = Sketch(0, x=(1, 8, 8))
    model = s.model(s.add("MatMul", s.add("Flatten", s.conv("x", 2)), s.weights(128, 1) / 10))
    given = saved(model, tmp_path) | {"class_names": names, "format": "c", "out": tmp_path / "b"}
    assert omniflex_edge.export(**given).manifest.task.kind == task


@pytest.mark.parametrize("task", ["classify", "raw"])
def test_torchvisions_normalization_is_folded_in(cli, tmp_path, task):
    s, rng = Sketch(0, x=(3, 12, 16)), np.random.default_rng(0)
    x = s.add("Flatten", s.add("GlobalMaxPool", s.add("HardSwish", s.conv("x", 8, 3))))
    onnx.save(model := s.model(s.add("MatMul", x, s.weights(8, 1200))), "m.onnx")
    pixels = (rng.random((24, 12, 16, 3)) * rng.uniform(50, 255, (24, 1, 1, 3))).astype(np.uint8)
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"photos/{number:02}.png")
    flags = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --format c --out b --allow-poor"
    done = cli("export", "--weights=m.onnx", "--dataset=photos", "--task", task, *flags.split())
    assert done.exit_code == 0, done.stderr
    values = ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    cli("predict", "b", "photos", "--save-output=y.npy")
    found, expected = np.load("y.npy"), graphs.outputs_of(model, [values])
    if task == "classify":
        found, expected = (y - y.mean(1, keepdims=True) for y in (np.log(found), expected))
    assert share_of_spread(found, expected) < 0.1
    if task == "raw":
        filled = run_c(tmp_path / "b/c", CAMERA, "camera/model_camera.c", given=pixels[0].tobytes())
        (end,) = omniflex_edge.Bundle.open(tmp_path / "b").manifest.artifacts["c"].inputs
        real = (np.frombuffer(filled, np.int8) - float(end.zero_point)) * end.scale
        np.testing.assert_allclose(real, values[0].ravel(), atol=0.51 * end.scale)
