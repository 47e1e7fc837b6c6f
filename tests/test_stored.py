"""What users stored with a release must open, whole, in every later one.

The files under fixtures/ were written by the release of their format version. Never write them
again; see CONTRIBUTING.md. The stored study is opened in api/test_study.py.
"""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge import Bundle, Run
from omniflex_edge.cortexm import targets
from omniflex_edge.studies.findings import StudyReport
from omniflex_edge.training.options import TrainOptions, choose_recipe, choose_spec, run_key

BUNDLES = {"bundle": 0.964917, "imported": 0.999816}
"""Of version 2, with the probability that each one's C gave the first test image."""


@pytest.fixture
def stored(request, tmp_path):
    version = getattr(request, "param", "v1")
    return shutil.copytree(Path(__file__).parent / "fixtures" / version, tmp_path / version)


def assert_whole(record, stored):
    """Every stored field is still there with its value. Later releases may add others."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            is_migrated = name == "spec" and value["model"] == "imported"
            if is_migrated:
                assert_whole(record[name]["graph"]["nodes"], value["backbone"]["nodes"])
                value = {key: value[key] for key in ("model", "input_shape", "classes")}
            if name != "format_version":
                assert_whole(record[name], value)
    elif isinstance(stored, list):
        for pair in zip(record, stored, strict=True):
            assert_whole(*pair)
    else:
        assert record == stored


def test_a_run_is_found_again_and_exported(stored):
    (path,) = (stored / "runs").iterdir()
    options = {"stem": "8x3s2,8x3s1", "heads": 2, "position": True, "epochs": 20}
    assert omniflex_edge.train("hybrid", runs_dir=path.parent, **options).path == path
    run = Run.open(path)
    assert_whole(json.loads(run.record.to_json()), json.loads((path / "run.json").read_text()))
    bundle = omniflex_edge.export(weights=path, format="c", out=stored / "bundle")
    assert set(bundle.manifest.artifacts) == {"savedmodel", "onnx", "tflite", "c"}
    check = bundle.manifest.artifacts["c"].verification
    assert check.float_accuracy == pytest.approx(run.record.test.accuracy)


def test_a_papers_run_has_the_key_that_version_1_gave_it(digits):
    options = TrainOptions(epochs=25)
    spec, recipe = choose_spec("hybrid", digits, options), choose_recipe(digits, options)
    assert run_key(spec, recipe, digits).startswith("7bb8ba64d3")


def test_a_bundle_predicts_and_is_profiled(stored, digits):
    bundle = Bundle.open(stored / "bundle")
    manifest = json.loads((bundle.path / "manifest.json").read_text())
    assert_whole(json.loads(bundle.manifest.to_json()), manifest)
    Image.fromarray(digits.test.pixels()[0, ..., 0]).save(stored / "six.png")
    for format in ("c", "tflite", "onnx"):
        assert omniflex_edge.predict(bundle, stored / "six.png", format=format).rows[0].label == "6"
    report = omniflex_edge.profile(bundle.path, device="cpu", images=2, target=stored / "part.toml")
    assert [row.format for row in report.rows] == ["onnx", "tflite", "c"]
    assert [(row.target, row.fits) for row in report.budget.rows] == [("sensor", True)] * 2


@pytest.mark.parametrize("stored", ["v2"], indirect=True)
def test_version_2_opens_whole_with_the_same_answers(stored, digits):
    (path,) = (stored / "runs").iterdir()
    documents = {
        path / "run.json": Run.open(path).record,
        stored / "study/study.json": StudyReport.load(stored / "study/study.json"),
        **{stored / b / "manifest.json": Bundle.open(stored / b).manifest for b in BUNDLES},
    }
    for file, record in documents.items():
        assert_whole(json.loads(record.to_json()), json.loads(file.read_text()))
    Image.fromarray(digits.test.pixels()[0, ..., 0]).save(stored / "six.png")
    for name, probability in BUNDLES.items():
        (row,) = omniflex_edge.predict(stored / name, stored / "six.png", format="c").rows
        assert (row.label, row.probability) == ("6", pytest.approx(probability, abs=1e-6))
    assert targets.load(stored / "part.toml").measured.factor == 1.3


@pytest.mark.parametrize("stored", ["v1", "v2"], indirect=True)
def test_a_budget_serves_as_a_baseline(stored, monkeypatch):
    monkeypatch.chdir(stored)
    report = omniflex_edge.budget(
        "bundle", target="part.toml", baseline="budget.json", tolerance=50
    )
    assert (len(report.rows), report.failures) == (2, ())
