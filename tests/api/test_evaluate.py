import csv
import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

import omniflex_edge
from omniflex_edge import Bundle

# Trained on digits by the first release, which did not record what a model had learnt.
STORED = Path(__file__).parents[1] / "fixtures/v1/bundle"


def save(split, folder, prefix=""):
    for index, (pixels, label) in enumerate(zip(split.pixels(), split.labels, strict=True)):
        path = folder / str(label) / f"{prefix}{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(path)
    return folder


@pytest.fixture
def pictures(digits, tmp_path):
    return save(digits.test[:40], tmp_path / "new pictures")


@pytest.mark.parametrize("format", ["c", "tflite", "onnx"])
def test_a_format_scores_what_its_real_runtime_did_at_export(format):
    check = Bundle.open(STORED).manifest.artifacts[format].verification
    report = omniflex_edge.evaluate(STORED, "digits", format=format)
    assert (report.format, report.images) == (format, check.images)
    assert report.accuracy == pytest.approx(check.accuracy)
    assert (report.learnt_images, report.learnt_known) == (0, True)
    assert report.rows[12].file == "digits#12"


def test_a_folder_is_scored_whole_as_predict_sees_it(cli, pictures, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    (tmp_path / "other").mkdir()
    for index, pixels in enumerate(noise):
        Image.fromarray(pixels).save(tmp_path / f"other/{index}.png")
    result = cli("evaluate", STORED, pictures, "--unknown=other", "--threshold=0.65", "--json")
    report = json.loads(result.stdout)
    jsonschema.validate(report, omniflex_edge.schema("evaluate"))
    predicted = omniflex_edge.predict(STORED, [pictures, tmp_path / "other"], threshold=0.65).rows
    ours, strangers = predicted[:40], predicted[40:]
    assert {(r["file"], r["predicted"], r["probability"]) for r in report["rows"]} == {
        (row.file, row.label, row.probability) for row in ours
    }
    labels = np.array([int(Path(row.file).parent.name) for row in ours])
    said, sure = np.array([row.index for row in ours]), np.array([row.sure for row in ours])
    assert report["confusion"] == confusion_matrix(labels, said, labels=range(10)).tolist()
    assert (report["images"], report["accuracy"]) == (40, 100 * np.mean(labels == said))
    (row,) = (row for row in report["thresholds"] if row["threshold"] == 0.65)
    assert 0 < sure.mean() < 1
    assert (row["kept"], row["accuracy"], row["strangers_passed"]) == pytest.approx(
        100
        * np.array(
            [sure.mean(), (labels == said)[sure].mean(), np.mean([r.sure for r in strangers])]
        )
    )
    with (tmp_path / "profiles/evaluate.csv").open() as stream:
        assert [row["file"] for row in csv.DictReader(stream)] == [
            r["file"] for r in report["rows"]
        ]


def test_reports_hold_no_absolute_path(cli, pictures, tmp_path, tmp_path_factory):
    outside = shutil.make_archive(tmp_path_factory.mktemp("far") / "pets", "zip", pictures)
    for data in (pictures, outside):
        printed = [
            cli("evaluate", STORED, data, "--unknown", pictures / "6", "--baseline", STORED),
            cli("predict", STORED, data, "--save-input", tmp_path / "seen", "--json"),
        ]
        assert [result.exit_code for result in printed] == [0, 0]
        written = [path.read_text() for path in (tmp_path / "profiles").iterdir()]
        for text in (*written, *(result.stdout for result in printed)):
            assert str(tmp_path.parent) not in text and str(STORED) not in text
        rows = json.loads(printed[1].stdout)["rows"]
        assert all(f"{Path(data).name}/" in row["file"] for row in rows)


def test_an_npz_file_of_test_images_is_scored(digits, tmp_path):
    np.savez(tmp_path / "test.npz", x_test=digits.test.pixels(), y_test=digits.test.labels)
    report = omniflex_edge.evaluate(STORED, tmp_path / "test.npz")
    assert report.confusion == omniflex_edge.evaluate(STORED, "digits").confusion


def test_a_missed_gate_exits_1_and_still_reports(cli, pictures, tmp_path):
    for path in list((pictures / "6").iterdir()):
        path.rename(pictures / "4" / path.name)
    result = cli("evaluate", STORED, pictures, "--min-accuracy=20", "--min-recall=60%")
    assert result.exit_code == 1
    assert "Gate missed: the recall of 4 is" in result.stdout
    assert "accuracy is" not in result.stdout
    assert "Not tested, for lack of images: 6" in result.stdout
    assert "poor recall for" in (tmp_path / "profiles/evaluate.html").read_text()


def test_learnt_pictures_are_counted_apart(digits_bundle, digits, tmp_path):
    save(digits.test[:30], tmp_path / "mixed")
    save(digits.train[:50], tmp_path / "mixed", "learnt-")
    report = omniflex_edge.evaluate(digits_bundle, tmp_path / "mixed")
    assert (report.images, report.learnt_images, report.unseen.images) == (80, 50, 30)
    assert all(row.learnt == ("learnt-" in row.file) for row in report.rows)


def test_an_earlier_report_is_a_baseline_wherever_the_pictures_are(cli, pictures, tmp_path):
    assert cli("evaluate", STORED, pictures, "--format=onnx").exit_code == 0
    earlier = (tmp_path / "profiles/evaluate.json").read_bytes()
    moved = shutil.move(pictures, tmp_path / "elsewhere" / pictures.name)
    result = cli("evaluate", STORED, moved, "--baseline=profiles/evaluate.json")
    assert "No clear difference from the baseline" in result.stdout
    assert "Against v1/bundle (onnx)" in result.stdout
    assert (tmp_path / "profiles/evaluate.json").read_bytes() == earlier


def test_a_better_bundle_is_told_from_its_baseline(digits_bundle):
    report = omniflex_edge.evaluate(digits_bundle, "digits", baseline=STORED, format="onnx")
    before = Bundle.open(STORED).manifest.artifacts["onnx"].verification.accuracy
    found = report.baseline
    assert found.baseline_scores.accuracy == pytest.approx(before)
    assert 100 * (found.gained - found.lost) / 360 == pytest.approx(report.accuracy - before)
    assert found.p_value < 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--min-accuracy=0.9", "write 90, or 0.9%"),
        ("--min-recall=nan", "from 0 to 100"),
        ("--min-accuracy=most", "from 0 to 100"),
        ("--threshold=80", "from 0 to 1"),
        ("--format=tflite-float32", "has no tflite-float32 export"),
        ("--unknown=nowhere", "nowhere does not exist"),
        ("--baseline=nowhere", "is not a bundle"),
        (f"--baseline={STORED.parent}/budget.json", "not a valid evaluation"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, tmp_path, options, cause):
    result = cli("evaluate", STORED, "digits", options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
