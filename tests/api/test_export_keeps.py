"""A bundle that someone has validated stays as it is."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge import Bundle, InputError
from omniflex_edge.firmware.library import Library

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1/bundle"


def source(bundle):
    return (bundle.path / "c/model.c").read_bytes()


@pytest.fixture
def bundle(digits_bundle, tmp_path):
    return Bundle.open(str(shutil.copytree(digits_bundle.path, tmp_path / "bundle")))


@pytest.fixture
def dim(digits, tmp_path):
    """Other calibration images, which would give other integers."""
    x, y = digits.train.pixels()[:200] // 2, digits.train.labels[:200]
    np.savez(tmp_path / "dim.npz", x_train=x[:100], y_train=y[:100], x_test=x[100:], y_test=y[100:])
    return tmp_path / "dim.npz"


def test_a_package_leaves_the_library_unless_asked(bundle, dim, caplog):
    before, options = source(bundle), {"out": bundle.path, "format": "c", "min_agreement": 0}
    with caplog.at_level("INFO", "omniflex_edge"):
        after = omniflex_edge.export(weights=bundle, dataset=dim, package="arduino", **options)
    assert "--requantize" in caplog.text
    assert source(after) == before
    assert (after.path / "arduino/omniflex_model/src/model.c").read_bytes().endswith(before)
    again = omniflex_edge.export(weights=bundle, dataset=dim, requantize=True, **options)
    assert source(again) != before


def test_speed_keeps_the_integers_and_stays_until_it_is_undone(bundle):
    def exported(**options):
        made = omniflex_edge.export(weights=bundle.path, out=bundle.path, format="c", **options)
        library = Library.load(made.path / "c")
        assert library.info.optimize == made.manifest.artifacts["c"].optimize
        assert source(made).decode() == library.sources()["model.c"]
        return library.info.optimize, library.program.run(made.samples()).tolist()

    logits = Library.load(bundle.path / "c").program.run(bundle.samples()).tolist()
    assert exported(optimize="speed") == exported(package="arduino") == ("speed", logits)
    with pytest.raises(InputError, match="--format c"):
        omniflex_edge.export(weights=bundle, format="onnx", optimize="speed")


def test_a_version_1_library_is_packaged_as_it_is(tmp_path):
    old = Bundle.open(shutil.copytree(VERSION_1, tmp_path / "old"))
    before = source(old)
    new = omniflex_edge.export(weights=old, format="c", package="zephyr", out=old.path)
    assert source(new) == before
    assert new.manifest.artifacts.keys() == old.manifest.artifacts.keys()


def test_a_package_needs_no_dataset(digits_run, dim, tmp_path):
    options = {"format": "c", "min_agreement": 0, "out": tmp_path / "own"}
    own = omniflex_edge.export(weights=digits_run, dataset=dim, **options)
    packaged = omniflex_edge.export(weights=own, package="platformio", out=own.path)
    assert packaged.manifest.dataset == own.manifest.dataset
    assert packaged.manifest.artifacts["c"].verification == own.manifest.artifacts["c"].verification
    with pytest.raises(InputError, match="trained on dim: name it with --dataset"):
        omniflex_edge.export(weights=own, format="tflite", out=own.path)


def test_a_bundle_survives_a_checkout_that_changes_line_ends(bundle, tmp_path):
    def git(*words):
        settings = ["core.autocrlf=true", "user.name=test", "user.email=test@example.com"]
        flags = [word for setting in settings for word in ("-c", setting)]
        subprocess.run(["git", *flags, *words], cwd=bundle.path, check=True, capture_output=True)

    git("init")
    git("add", ".")
    git("commit", "-m", "Add the model")
    git("clone", ".", tmp_path / "windows")
    checked_out = Bundle.open(tmp_path / "windows")
    assert b"\r\n" in source(checked_out)
    (checked_out.path / "c/model.c").write_bytes(source(checked_out).replace(b"1", b"2", 1))
    with pytest.raises(InputError, match=r"model\.c was changed"):
        Bundle.open(checked_out.path)


def test_the_header_names_its_weights(bundle):
    header = (bundle.path / "c/model.h").read_text()
    assert f'#define MODEL_WEIGHTS_ID "{bundle.manifest.weights_digest[:16]}"' in header
