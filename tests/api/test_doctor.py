import json
import platform
import shutil

import jsonschema
import numpy as np
import pytest

import omniflex_edge
from omniflex_edge.runtimes import installation, remedies, tflite


def test_a_whole_install(cli):
    document = json.loads(cli("doctor", "--json").stdout)
    jsonschema.validate(document, omniflex_edge.schema("doctor"))
    works = {row["name"]: row["works"] for row in document["rows"]}
    assert all(works[name] for name in ("TensorFlow", "onnxruntime", "TFLite", "ziglang"))
    assert works["QEMU"] == bool(shutil.which("qemu-system-arm"))
    assert all(bool(row["remedy"]) != row["works"] for row in document["rows"])


def test_missing_tools(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    qemu = next(finding for finding in installation._tools() if finding.name == "QEMU")
    assert (qemu.works, qemu.remedy) == (False, "apt-get install qemu-system-arm")


def test_two_onnxruntime_packages(monkeypatch, tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    (finding,) = installation._onnxruntime()
    assert "installed over each other" in finding.detail
    assert finding.remedy.startswith("pip uninstall -y onnxruntime onnxruntime-gpu && ")


def test_tflite_runtime_with_numpy_2(monkeypatch):
    monkeypatch.setattr(
        tflite.importlib.util, "find_spec", lambda name: name == "tflite_runtime" or None
    )
    monkeypatch.setattr(np, "__version__", "2.0.0")
    finding = list(installation._runtimes())[-1]
    assert "does not work with NumPy 2" in finding.detail
    assert finding.remedy == "pip install 'numpy<2'"


@pytest.mark.parametrize(
    ("system", "machine", "release", "glibc", "for_tensorflow", "for_onnx"),
    [
        ("Linux", "x86_64", "6.1", "2.31", '".[cuda]"', '".[cuda]"'),
        ("Windows", "AMD64", "11", "", "WSL 2", '"onnxruntime-gpu[cuda,cudnn]"'),
        ("Linux", "aarch64", "6.8", "2.39", "no way", '"onnxruntime-gpu[cuda,cudnn]"'),
        ("Linux", "aarch64", "5.10", "2.31", "no way", "glibc 2.34"),
        ("Linux", "aarch64", "5.15.148-tegra", "2.35", "another machine", "JetPack"),
        ("Darwin", "arm64", "24.0", "", "no way", "no way"),
    ],
)
def test_gpu_advice_suits_the_machine(
    monkeypatch, system, machine, release, glibc, for_tensorflow, for_onnx
):
    answers = {"system": system, "machine": machine, "release": release, "libc_ver": ("", glibc)}
    for name, answer in answers.items():
        monkeypatch.setattr(platform, name, lambda answer=answer: answer)
    assert for_tensorflow in remedies.tensorflow_gpu()
    assert for_onnx in remedies.onnx_gpu()
