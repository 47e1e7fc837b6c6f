"""The real onnxruntime-gpu on stand-in CUDA libraries. The times that these give mean nothing."""

import importlib.util
from pathlib import Path

import pytest

import omniflex_edge
from omniflex_edge.api.profile import ProfileFailedError
from omniflex_edge.reports.profile import notes_of
from omniflex_edge.runtimes.onnx import gpu_name
from tests.runtimes import cuda_stand_ins
from tests.runtimes.onnx_files import flattening


@pytest.fixture(scope="module", autouse=True)
def stand_ins(tmp_path_factory):
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    provider = package / "capi/libonnxruntime_providers_cuda.so"
    if not provider.exists() or gpu_name():
        pytest.skip("GPU: the stand-ins need onnxruntime-gpu for Linux, and no real GPU")
    folder = tmp_path_factory.mktemp("cuda")
    cuda_stand_ins.build(provider, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder))
        yield


def test_shapes_may_stay_on_the_cpu_but_arithmetic_may_not(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLANS", str(tmp_path / "plans"))
    ordinary = flattening(tmp_path / "ordinary.onnx")
    without_kernel = flattening(tmp_path / "hardmax.onnx", "Hardmax")
    with pytest.raises(ProfileFailedError, match="leaves Hardmax on the CPU") as caught:
        omniflex_edge.profile([ordinary, without_kernel], device="cuda", images=40)
    report = caught.value.report
    assert [(row.artifact, row.timing.runtime.provider) for row in report.rows] == [
        (f"{tmp_path.name}/ordinary.onnx", "CUDAExecutionProvider"),
        (f"{tmp_path.name}/ordinary.onnx", "CUDAExecutionProvider, IO binding"),
    ]
    placement = report.rows[0].placement
    assert (placement.cuda["Conv"], placement.cpu_shapes) == (1, {"Concat": 1, "Gather": 1})
    assert "shapes on the CPU: 1 Concat, 1 Gather" in notes_of(report)[0]
    # One to place each file. Then, for each row, batches of 32 and 8 unwarmed, and of 32, 8 and
    # 1 warm. Planning again at each change of size would make over 60.
    assert (tmp_path / "plans").stat().st_size == 2 + 2 * (2 + 3)


def test_auto_times_such_a_file_on_the_cpu_and_says_so(tmp_path):
    report = omniflex_edge.profile(flattening(tmp_path / "model.onnx", "Hardmax"), images=2)
    (row,) = report.rows
    assert (row.timing.runtime.device, row.placement) == ("cpu", None)
    assert "was not timed on CUDA: onnxruntime leaves Hardmax" in report.notes[0]
