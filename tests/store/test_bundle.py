import json
import os
import shutil

import pytest

from omniflex_edge import Bundle, InputError
from omniflex_edge.store import bundle


@pytest.fixture
def path(digits_bundle, tmp_path):
    return shutil.copytree(digits_bundle.path, tmp_path / "bundle")


def replace_model(path):
    """Commit a bundle of other weights that holds only ONNX."""
    old = Bundle.open(path).manifest
    with bundle.staging(path) as folder:
        for name in ("model.onnx", *old.files):
            (folder / name).write_text("new")
        onnx = old.artifacts["onnx"].model_copy(
            update={"files": bundle.hashes(folder, "model.onnx")}
        )
        changes = {"weights_digest": "new", "files": bundle.hashes(folder, *old.files)}
        bundle.commit(folder, old.model_copy(update=changes | {"artifacts": {"onnx": onnx}}))


def names(path):
    return {p.relative_to(path).as_posix() for p in path.rglob("*") if p.is_file()} - {".lock"}


@pytest.mark.parametrize("name", ["model.tflite", "c/model.c", "weights.npz"])
def test_hashes_catch_a_cut_or_missing_file(path, name):
    (path / name).write_bytes((path / name).read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{name} was changed or cut short"):
        Bundle.open(path)
    (path / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        Bundle.open(path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[1]", "no format_version"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 99}), "upgrade"),
        (lambda text: text.replace('"weights.npz"', '"../weights.npz"'), "not a path inside"),
    ],
)
def test_a_bad_manifest_names_the_cause(path, edit, cause):
    (path / "manifest.json").write_text(edit((path / "manifest.json").read_text()))
    with pytest.raises(InputError, match=cause):
        Bundle.open(path)


def test_other_weights_replace_our_files_and_no_others(path):
    for name in ("notes.txt", "c/main.c"):
        (path / name).write_text("the user's")
    replace_model(path)
    assert names(path) == {
        "notes.txt",
        "c/main.c",
        "manifest.json",
        *Bundle.open(path).manifest.all_files(),
    }
    assert list(Bundle.open(path).manifest.artifacts) == ["onnx"]


def test_a_users_file_is_never_overwritten(path, tmp_path):
    out = tmp_path / "theirs"
    out.mkdir()
    (out / "model.onnx").write_text("the user's")
    with bundle.staging(out) as folder, pytest.raises(InputError, match="not written by"):
        bundle.commit(folder, Bundle.open(path).manifest)
    assert names(out) == {"model.onnx"}
    assert (out / "model.onnx").read_text() == "the user's"


@pytest.mark.parametrize("moves", range(1, 5))
def test_a_commit_that_stops_half_way_is_finished_by_the_next_reader(path, monkeypatch, moves):
    real, left = os.replace, iter(range(moves))

    def stop_soon(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop_soon)
        replace_model(path)
    assert Bundle.open(path).manifest.weights_digest == "new"
    assert not (path / "model.tflite").exists()
