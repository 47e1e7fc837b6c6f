import json

import jsonschema
import numpy as np
import pytest

import omniflex_edge
from omniflex_edge.api.profile import probe_cuda
from omniflex_edge.profiling.timings import ProfileReport

CUDA_PROBLEM = probe_cuda()[1]
needs_gpu = pytest.mark.skipif(CUDA_PROBLEM is not None, reason=f"no CUDA: {CUDA_PROBLEM}")
needs_no_gpu = pytest.mark.skipif(CUDA_PROBLEM is None, reason="this machine has a GPU")


def test_a_bundles_profile(cli, digits_bundle, tmp_path):
    arguments = ["--device", "cpu", "--images", 40, "--target", "nrf52840", "--json"]
    document = json.loads(cli("profile", digits_bundle.path, *arguments).stdout)
    jsonschema.validate(document, omniflex_edge.schema("profile"))
    report, spec = (
        ProfileReport.load(tmp_path / "profiles/profile.json"),
        digits_bundle.manifest.spec,
    )
    assert report == ProfileReport.model_validate(document)
    assert [row.format for row in report.rows] == ["onnx", "tflite", "c"]
    for row in report.rows:
        warm, single = row.timing.warm, row.timing.batch1
        assert (row.parameters, row.paper_macs) == (18570, 2162688)
        assert row.executed_macs == spec.folded_macs.total
        assert row.published.params == 18570
        assert (warm.images, len(warm.samples_ms)) == (40, 10)
        assert row.gmacs_per_second == pytest.approx(
            row.executed_macs / np.mean(warm.samples_ms) / 1e6
        )
        assert single.p50_ms == pytest.approx(np.median(single.samples_ms), abs=1e-5)
        assert single.p50_ms <= single.p90_ms <= single.p99_ms
    onnx, tflite, _ = (row.timing.runtime for row in report.rows)
    assert (onnx.device, onnx.provider) == ("cpu", "CPUExecutionProvider")
    assert tflite.provider.startswith("XNNPACK for")
    assert [(row.engine, row.fits) for row in report.budget.rows] == [("tflm", True), ("c", True)]
    assert "Published: the paper" in (tmp_path / "profiles/profile.md").read_text()


def test_lone_files_have_no_published_figures(digits_bundle):
    paths = [digits_bundle.artifact_path(format) for format in ("onnx", "tflite")]
    report = omniflex_edge.profile(paths, device="cpu", images=8, target="rp2040")
    macs = digits_bundle.manifest.spec.folded_macs.total
    assert [(row.executed_macs, row.paper_macs, row.published) for row in report.rows] == [
        (macs, None, None)
    ] * 2


def test_keras_runs_the_unfolded_model(digits_bundle):
    (row,) = omniflex_edge.profile(digits_bundle.path, device="cpu", runtime="keras", images=8).rows
    assert row.timing.runtime.provider.startswith("predict()")
    assert row.executed_macs == digits_bundle.manifest.spec.macs.total


def test_without_paths_it_builds_what_it_lacks(cli, tmp_path):
    command = ["profile", "--device", "cpu", "--runtime", "tflite", "--images", 4, "--json"]
    model = ["--model", "omnivig", "--recipe", "tuned", "--epochs", 3, "--stem", "16x3s2"]
    first, second = cli(*command, *model), cli(*command, *model)
    assert "Training omnivig" in first.stderr
    assert "Using the bundle in export/omnivig-digits" in second.stderr
    assert [row["format"] for row in json.loads(second.stdout)["rows"]] == [
        "tflite",
        "tflite-float32",
    ]


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_a_cut_file_is_named(cli, digits_bundle, tmp_path, name):
    (tmp_path / name).write_bytes((digits_bundle.path / name).read_bytes()[:2000])
    result = cli("profile", name, "--device", "cpu")
    assert result.exit_code == 2
    assert name in result.stderr


@needs_no_gpu
def test_cuda_without_a_gpu_exits_2_before_any_work(cli, tmp_path):
    result = cli("profile", "--device", "cuda")
    assert result.exit_code == 2
    assert "CUDA cannot be used" in result.stderr
    assert "--device cpu" in result.stderr
    assert not list(tmp_path.iterdir())


@needs_no_gpu
def test_a_cuda_session_never_falls_back_to_the_cpu(digits_bundle):
    from omniflex_edge.runtimes.onnx import OnnxSession

    with pytest.raises(omniflex_edge.OmniflexError):
        OnnxSession(digits_bundle.artifact_path("onnx"), "cuda")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_io_binding_gives_the_same_answers(digits_bundle, digits, device):
    from omniflex_edge.runtimes.onnx import OnnxSession

    path, images = digits_bundle.artifact_path("onnx"), digits.test[:32].floats()
    expected = OnnxSession(path).run(images)
    for bound in (False, True):
        found = OnnxSession(path, device, io_binding=bound).run(images)
        np.testing.assert_allclose(found, expected, atol=1e-4)


@needs_gpu
def test_cuda_is_timed_with_copies_and_with_binding(digits_bundle):
    report = omniflex_edge.profile(digits_bundle.path, device="cuda", runtime="onnxruntime")
    assert [row.timing.runtime.provider for row in report.rows] == [
        "CUDAExecutionProvider",
        "CUDAExecutionProvider, IO binding",
    ]
    assert report.machine.gpu
