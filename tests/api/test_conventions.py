"""What a model file does not say: its pixel range and its classes' order."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge import InputError
from omniflex_edge.backends.tensorflow.framework import keras


@pytest.fixture
def cases(shared):
    return shared / "cases"


def export(tmp_path, weights, **options):
    return omniflex_edge.export(weights=weights, format="c", out=tmp_path / "out", **options)


def accuracy(bundle):
    return bundle.manifest.artifacts["c"].verification.accuracy


def test_numbered_folders_are_sorted_as_keras_sorts_them(cases, tmp_path):
    data = cases / "order/numbered.zip"
    bundle = export(tmp_path, cases / "order/numbered.keras", dataset=data)
    assert bundle.manifest.class_names[:4] == ("0", "1", "10", "11")
    assert accuracy(bundle) == omniflex_edge.evaluate(bundle, data).accuracy == 100


def test_a_model_without_names_is_evaluated_in_the_order_that_fits(cases, tmp_path):
    with zipfile.ZipFile(cases / "order/numbered.zip") as archive:
        for number, name in enumerate(n for n in archive.namelist() if not n.endswith("/")):
            (tmp_path / "plain").mkdir(exist_ok=True)
            (tmp_path / f"plain/{number}.png").write_bytes(archive.read(name))
    bundle = export(tmp_path, cases / "order/numbered.keras", dataset=tmp_path / "plain")
    data = cases / "order/numbered.zip"
    assert omniflex_edge.evaluate(bundle, data).accuracy == 100
    assert accuracy(export(tmp_path, bundle, dataset=data)) == 100


def test_the_range_that_fits_is_taken_and_then_kept(cases, tmp_path, cli):
    file, data = cases / "range/hands.keras", cases / "range/hands.zip"
    words = "export", "--weights", file, "--dataset", data, "--format", "c", "--out", "out"
    stopped = cli(*words)
    assert stopped.exit_code == 2 and "--class-names fist,point,Open" in stopped.stderr
    first = cli(*words, "--class-names", "fist,point,Open", "--name", "hand")
    assert "Taking --pixel-range=-1..1" in first.stderr
    assert "0 fist, 1 point, 2 Open" in " ".join(first.stdout.split())
    before = (tmp_path / "out/c/hand.c").read_bytes()
    again = json.loads(cli(*words, "--json").stdout)
    assert (again["spec"]["pixel_range"], again["class_names"]) == (
        [-1, 1],
        ["fist", "point", "Open"],
    )
    assert (tmp_path / "out/c/hand.c").read_bytes() == before
    wrong = cli(*words, "--class-names", "point,fist,Open")
    assert wrong.exit_code == 2 and "--class-names fist,point,Open" in wrong.stderr


def test_with_no_evidence_the_range_is_asked_for(tmp_path):
    layers = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    keras.Sequential(layers).save(tmp_path / "m.keras")
    (tmp_path / "plain").mkdir()
    Image.new("L", (8, 8), 90).save(tmp_path / "plain/a.png")
    with pytest.raises(InputError, match=r"nothing shows .* --pixel-range=0\.\.1"):
        export(tmp_path, tmp_path / "m.keras", dataset=tmp_path / "plain")


@pytest.mark.parametrize("labelled", [True, False])
def test_a_file_calibrated_in_dim_light_takes_plain_pixels(cases, tmp_path, labelled):
    data = cases / "dim/lamp.zip"
    bundle = export(tmp_path, cases / "dim/lamp.tflite", dataset=data if labelled else None)
    for format in ("c", "tflite"):
        assert omniflex_edge.evaluate(bundle, data, format=format).accuracy == 100


def test_a_keyword_model_s_header_gives_its_scale_and_no_pictures(shared, tmp_path):
    bundle = export(tmp_path, shared / "tflm/models/mlperf-kws.tflite")
    header = (bundle.path / "c/model.h").read_text()
    assert "MODEL_INPUT_SCALE 5.847" in header and "MODEL_INPUT_ZERO_POINT 211" in header
    assert not any(word in header.lower() for word in ("picture", "pixel", "image", "upright"))
    assert not (bundle.path / "c/camera").exists()


def test_reshapes_around_a_sum_and_a_c_array(cases, tmp_path):
    numbers = ", ".join(map(hex, (cases / "residual-1d.tflite").read_bytes()))
    (tmp_path / "model.h").write_text(f"const unsigned char model[] = {{{numbers}}};")
    bundle = export(tmp_path, tmp_path / "model.h")
    assert bundle.manifest.artifacts["c"].verification.agreement == 100


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_file_is_told_the_line_that_converts_it(tmp_path, zipped):
    (tmp_path / "m.pt").write_bytes(b"\x80\x02N." + np.zeros(8).tobytes())
    if zipped:
        with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
            archive.writestr("m/data.pkl", b"\x80\x02N.")
    with pytest.raises(InputError, match=r"PyTorch file.*torch"):
        export(tmp_path, tmp_path / "m.pt")
