import json

import jsonschema
import numpy as np
import pytest

import omniflex_edge
from omniflex_edge.api.profile import probe_cuda
from omniflex_edge.jobs import isolation
from omniflex_edge.profiling import protocols
from omniflex_edge.profiling.timings import ProfileReport
from omniflex_edge.reports.profile import labels
from tests.runtimes.onnx_files import endless, flattening
from tests.tflite.sketch import Sketch

CUDA_PROBLEM = probe_cuda()[1]
needs_gpu = pytest.mark.skipif(CUDA_PROBLEM is not None, reason=f"GPU: {CUDA_PROBLEM}")
needs_no_gpu = pytest.mark.skipif(CUDA_PROBLEM is None, reason="GPU: this machine has one")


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
        # Batch normalization has two parameters a channel, in place of the stem's bias.
        assert (row.parameters, row.paper_macs) == (18570 + 32, 2162688)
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


def test_lone_files_have_no_published_figures(digits_bundle, tmp_path):
    numbers = ",".join(map(hex, digits_bundle.artifact_path("tflite").read_bytes()))
    (tmp_path / "model.cc").write_text(f"const unsigned char model[] = {{{numbers}}};")
    paths = [digits_bundle.artifact_path("onnx"), tmp_path / "model.cc"]
    report = omniflex_edge.profile(paths, device="cpu", images=8, target="rp2040")
    macs = digits_bundle.manifest.spec.folded_macs.total
    assert [(row.executed_macs, row.paper_macs, row.published) for row in report.rows] == [
        (macs, None, None)
    ] * 2


def test_keras_runs_the_unfolded_model(digits_bundle, monkeypatch):
    # Each call of predict() takes a tenth of a second, and each child would load TensorFlow.
    monkeypatch.setattr(isolation, "call", lambda _, function, *arguments: function(*arguments))
    monkeypatch.setattr(protocols, "PASSES", 2)
    monkeypatch.setattr(protocols, "_ROUND_CALLS", (2, 2))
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


def test_a_runtime_that_hangs_is_stopped(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIFLEX_EDGE_TIMEOUT", "2s")
    result = cli("profile", endless(tmp_path / "loop.onnx"), "--device", "cpu")
    assert result.exit_code == 2
    assert "loop.onnx: the onnxruntime runtime did not answer for 2 s" in result.stderr


def test_files_that_fail_are_named_and_the_rest_are_reported(cli, digits_bundle, tmp_path):
    for name in ("model.onnx", "model.tflite"):
        (tmp_path / name).write_bytes((digits_bundle.path / name).read_bytes()[:2000])
    flattening(tmp_path / "open.onnx", image=("batch", 1, "height", 8))
    flattening(tmp_path / "sound.onnx")
    failing = ["gone.onnx", "model.onnx", "model.tflite", "open.onnx"]
    result = cli("profile", *failing, "sound.onnx", "--device", "cpu", "--images", 2)
    assert result.exit_code == 2
    report = ProfileReport.load(tmp_path / "profiles/profile.json")
    assert [row.artifact for row in report.rows] == ["sound.onnx"]
    assert [failure.artifact for failure in report.failures] == failing
    assert "--shape x=1x1xNx8" in report.failures[-1].cause
    assert [line.split()[0].rstrip(":") for line in result.stderr.splitlines()[-4:]] == failing
    written = [(tmp_path / f"profiles/profile.{end}").read_text() for end in ("md", "csv", "html")]
    assert all(name in text for name in failing for text in (result.stdout, *written))


def test_a_file_that_litert_refuses_or_crashes_on_keeps_its_budget(shared, tmp_path):
    paths = [shared / f"cases/{name}.tflite" for name in ("person_detect", "keyword8")]
    with pytest.raises(omniflex_edge.InputError) as caught:
        omniflex_edge.profile(paths, device="cpu", target="nrf52840", out=tmp_path)
    report = caught.value.report
    refused, crashed = (failure.cause for failure in report.failures)
    assert (refused.count("quantized_dimension"), "crashed" in crashed) == (1, True)
    assert [row.artifact for row in report.budget.rows] == [f"cases/{p.name}" for p in paths]
    assert not any(str(shared) in file.read_text() for file in tmp_path.glob("profile*"))
    assert report.budget.rows[0].ram_bytes >= 82_308
    assert "person_detect" in (tmp_path / "profile.html").read_text()


def test_shape_sets_the_sizes_that_are_timed_and_counted(tmp_path):
    path = flattening(tmp_path / "model.onnx", image=("batch", 1, "height", 8))
    (row,) = omniflex_edge.profile(path, device="cpu", shape="x=2x1x12x8", images=4).rows
    assert (row.timing.inputs, row.executed_macs) == ({"x": (2, 1, 12, 8)}, 10 * 6 * 4 * 9)
    with pytest.raises(omniflex_edge.InputError, match=r"'hieght'.* there are 'batch', 'height'"):
        omniflex_edge.profile(path, device="cpu", shape=["height=9", "hieght=9"], images=4)


def test_shape_resizes_a_tflite_whose_macs_are_then_unknown(tmp_path):
    sketch = Sketch("float32")
    image = sketch.input(1, 8, 8, 1)
    sketch.tensors[image].name, sketch.tensors[image].shapeSignature = "x", [-1, -1, -1, 1]
    sketch.conv(image, 4)
    (path := tmp_path / "model.tflite").write_bytes(sketch.content())
    options = {"device": "cpu", "images": 2, "target": "rp2040"}
    for shape, macs in (("2x8x8x1", 8 * 8 * 4 * 9), ("1x16x8x1", None)):
        report = omniflex_edge.profile(path, shape=f"x={shape}", **options)
        assert report.rows[0].executed_macs == macs
    assert "was timed with x at 1 x 16 x 8 x 1" in report.notes[0]


def test_an_import_has_no_dataset_and_no_paper_figures(shared, tmp_path):
    theirs = shared / "tflm/models/cnn00.tflite"
    bundle = omniflex_edge.export(weights=theirs, format="tflite", verify_images=2, out=tmp_path)
    report = omniflex_edge.profile(bundle.path, device="cpu", target="rp2040", images=2)
    (row,) = report.rows
    assert (row.model, row.dataset, row.paper_macs, row.published) == ("imported", None, None, None)
    assert row.executed_macs == sum(bundle.manifest.spec.graph.macs.values())
    assert labels(report) == [f"{tmp_path.parent.name}/{tmp_path.name}"]


def test_a_streaming_model_is_timed_with_shape(shared):
    path = shared / "cases/silero_op15.onnx"
    (row,) = omniflex_edge.profile(path, device="cpu", shape="input=1x512", images=2).rows
    assert row.timing.inputs == {"input": (1, 512), "state": (2, 1, 128), "sr": ()}
    assert row.executed_macs is None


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
