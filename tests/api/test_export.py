import json
import shutil

import numpy as np
import onnx
import pytest

import omniflex_edge
from omniflex_edge import Bundle, CheckFailedError
from omniflex_edge.exporters import floats, pipeline
from omniflex_edge.exporters.job import ExportJob, ExportOptions
from omniflex_edge.models.weights import Weights
from omniflex_edge.profiling import work
from omniflex_edge.runtimes.onnx import OnnxSession
from tests.helpers import model_of, probabilities


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def copy(digits_bundle, tmp_path):
    return shutil.copytree(digits_bundle.path, tmp_path / "bundle")


def test_every_format_is_verified_in_its_runtime(digits_bundle, digits_run):
    artifacts = digits_bundle.manifest.artifacts
    assert {a.path for a in artifacts.values()} == {"savedmodel", "model.onnx", "model.tflite", "c"}
    for artifact in artifacts.values():
        check = artifact.verification
        assert (check.images, artifact.input.name) == (360, "image")
        assert check.float_accuracy == pytest.approx(digits_run.record.test.accuracy)
        assert (
            check.max_difference < 1e-4 if artifact.precision == "float32" else check.agreement > 96
        )
    tflite = artifacts["tflite"]
    assert (tflite.input.dtype, tflite.output.dtype) == ("int8", "int8")


def test_onnx_is_the_folded_graph_with_a_free_batch(digits_bundle, digits):
    path = digits_bundle.artifact_path("onnx")
    graph = onnx.load(path).graph
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in graph.node} == {""}
    assert not {node.op_type for node in graph.node} & {"Shape", "Gather"}
    assert [end.name for end in (*graph.input, *graph.output)] == ["image", "probabilities"]
    assert (
        work.of_onnx(path, {"image": (1, 8, 8, 1)}, 1).macs
        == digits_bundle.manifest.spec.folded_macs.total
    )
    session, model = OnnxSession(path), digits_bundle.model().folded
    for count in (1, 13):
        images = digits.test[:count].floats()
        np.testing.assert_allclose(session.run(images), probabilities(model, images), atol=1e-5)


def test_a_format_from_the_runs_keras_file_joins_the_bundle(cli, copy, digits_run):
    weights = digits_run.path / "model.keras"
    arguments = ["--format", "tflite", "--precision", "float32", "--out", copy, "--json"]
    result = cli("export", "--weights", weights, *arguments)
    artifacts = json.loads(result.stdout)["artifacts"]
    assert set(artifacts) == {"savedmodel", "onnx", "tflite", "tflite-float32", "c"}
    assert artifacts["tflite-float32"]["verification"]["max_difference"] < 1e-4
    assert Bundle.open(copy).artifact_path("tflite-float32").name == "model-float32.tflite"


def test_a_bundles_own_weights_give_the_same_bytes(digits_bundle, tmp_path):
    again = omniflex_edge.export(
        weights=digits_bundle.path, format=["tflite", "c"], out=tmp_path, requantize=True
    )
    for format in ("tflite", "c"):
        files = again.manifest.artifacts[format].files
        assert files == digits_bundle.manifest.artifacts[format].files


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["--max-arena", "2KiB"], ["The smallest is", "--format c"]),
        (
            ["--precision", "int8", "--min-agreement", 100],
            ["the largest rise", "--precision int16"],
        ),
    ],
)
def test_a_failed_check_exits_1_and_keeps_the_bundle(cli, copy, digits_run, arguments, messages):
    # Noise, on which the model hesitates, so that int8 changes some answer.
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(1200, 8, 8, 1), dtype=np.uint8), np.arange(1200) % 10
    np.savez("noise.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    before = contents(copy)
    source = ["--weights", digits_run.path, "--dataset", "noise.npz"]
    result = cli("export", *source, "--format", "tflite", "--out", copy, *arguments)
    assert result.exit_code == 1
    assert all(message in result.stderr for message in messages), result.stderr
    assert contents(copy) == before


def test_a_wrong_float_export_is_caught(digits_run, digits, tmp_path, monkeypatch):
    arrays = digits_run.weights.arrays
    bias = arrays["head_bias"] + np.float32(0.01) * np.eye(10, dtype=np.float32)[0]
    other = model_of(Weights(digits_run.weights.spec, arrays | {"head_bias": bias}))
    wrong = floats.to_onnx(other.served, other.ends)
    monkeypatch.setattr(floats, "to_onnx", lambda *model: wrong)
    job = ExportJob.create(model_of(digits_run.weights, digits), digits, ExportOptions(), tmp_path)
    with pytest.raises(CheckFailedError, match="differs from Keras"):
        pipeline.produce(job, ["onnx"])


def test_a_target_gets_the_precision_that_is_faster_on_it(digits_run, tmp_path):
    def plan(target):
        bundle = omniflex_edge.export(
            weights=digits_run, format="tflite", target=target, out=tmp_path / target
        )
        return bundle.manifest.artifacts["tflite"].plan

    on_m4, on_m0 = plan("nrf52840"), plan("rp2040")
    assert (on_m4.activations, on_m0.activations) == ("int16", "int8")
    assert "int16 is faster on nrf52840" in on_m4.reason


def test_a_model_that_does_not_match_its_dataset(cli, digits_run):
    x, y = np.zeros((8, 9, 9), np.uint8), np.array(["cat", "dog"] * 4)
    np.savez("other.npz", x_train=x + 9, y_train=y, x_test=x + 9, y_test=y)
    result = cli("export", "--weights", digits_run.path, "--dataset", "other.npz")
    assert result.exit_code == 2
    assert "trained on other class names than other's" in result.stderr
