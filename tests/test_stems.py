"""Stems with every kind of layer go from training to firmware."""

import shutil

import pytest
from PIL import Image

import omniflex_edge
from tests.examples.test_firmware import make

STEMS = {
    "MobileNet": "8x3s1:relu6,32x1s1:relu6,dw3s1:relu6,8x1s1:linear,add3:linear,dw3s2:relu6,24x1s1",
    "ResNet": "16x3s1,16x3s1,16x3s1:linear,add2,32x3s2,32x3s1:linear,add2,max2s2",
}


@pytest.mark.parametrize("shape", STEMS)
def test_a_stem_trains_exports_and_passes_its_self_test_under_qemu(shape, digits, tmp_path):
    if not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")):
        pytest.skip("needs arm-none-eabi-gcc and qemu-system-arm")
    run = omniflex_edge.train(
        "omnivig", stem=STEMS[shape], recipe="tuned", epochs=6, runs_dir=tmp_path / "runs"
    )
    bundle = omniflex_edge.export(weights=run, format=["c", "tflite"], out=tmp_path / "bundle")
    for artifact in bundle.manifest.artifacts.values():
        assert artifact.verification.accuracy > 85 and artifact.verification.agreement > 96
    Image.fromarray(digits.test[:1].pixels()[0, ..., 0]).save(tmp_path / "six.png")
    done = make(tmp_path, WEIGHTS=run.path, PICTURE="six.png", MAX_LATENCY="1s")
    assert "self-test: passed" in done.stdout and "label: 6" in done.stdout, done.stdout
