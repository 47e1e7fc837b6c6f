import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import omniflex_edge
from omniflex_edge import datasets
from omniflex_edge.api.train import ensure_run
from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.datasets import Split
from omniflex_edge.store import migrations
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.tasks.classify import empty
from omniflex_edge.training.options import TrainOptions, choose_recipe
from tests.datasets.folders import bursts


def test_the_stored_model_gives_the_recorded_scores(digits_run, digits):
    model = keras.saving.load_model(digits_run.path / "model.keras")
    answers, record = np.argmax(model(digits.test.floats()), 1), digits_run.record
    assert record.test.accuracy == pytest.approx(100 * np.mean(answers == digits.test.labels))
    assert record.test.f1 == pytest.approx(
        100 * f1_score(digits.test.labels, answers, average="macro")
    )
    assert record.test.accuracy > 80
    assert sum(score.support for score in record.test.per_class) == 360
    assert record.device.startswith(("cpu", "gpu ("))
    assert record.versions["keras"] == keras.__version__


def test_a_matching_run_is_reused_and_a_damaged_one_is_not(cli, tmp_path):
    command = ["train", "--model", "omnivig", "--epochs", 1, "--width", 4, "--json"]
    first = cli(*command)
    run = json.loads(first.stdout)
    assert "Training omnivig on digits" in first.stderr
    (layer,) = run["spec"]["stem"]
    assert layer.items() >= {"channels": 4, "kernel": 3, "stride": 1}.items()
    assert "Using the run" in cli(*command).stderr
    (tmp_path / run["path"] / "weights.npz").write_bytes(b"")
    mended = cli(*command)
    assert "training again" in mended.stderr
    assert json.loads(mended.stdout)["weights_digest"] == run["weights_digest"]


def test_a_run_with_other_weights_does_not_open(digits_run, tmp_path):
    path = shutil.copytree(digits_run.path, tmp_path / "run")
    digits_run.weights.random(digits_run.weights.spec).save(path / "weights.npz")
    with pytest.raises(omniflex_edge.InputError, match="not the file that this run wrote"):
        omniflex_edge.Run.open(path)


def test_a_mistyped_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="'epoch'"):
        omniflex_edge.train("hybrid", epoch=3)


def arrays(path, split, keep, test):
    """An .npz file of the digits in `keep`."""
    parts = {"train": split, "test": test}
    fields = {}
    for name, part in parts.items():
        chosen = part[np.flatnonzero(np.isin(part.labels, keep))]
        fields |= {f"x_{name}": chosen.pixels(), f"y_{name}": chosen.labels}
    np.savez(path, **fields)
    return path


def test_a_model_goes_on_with_a_new_class_and_is_not_scored_on_what_it_learnt(digits, tmp_path):
    old = arrays(tmp_path / "old.npz", digits.train[:400], (1, 2, 3), digits.test)
    # The new test images include some that the first model learnt from.
    test = Split.joined(digits.test, digits.train[:100])
    new = arrays(tmp_path / "new.npz", digits.train[100:700], range(4), test)
    common = {"runs_dir": tmp_path, "epochs": 12}
    first = omniflex_edge.train("omnivig", old, stem="16x3s1,32x3s2", **common)
    second = omniflex_edge.train(weights=first, dataset=new, **common)
    record = second.record
    assert record.format_version == 2 and record.recipe.start == first.weights.digest
    assert min(score.recall for score in record.test.per_class) > 80
    assert (first.record.recipe.name, record.class_names) == ("tuned", ("1", "2", "3", "0"))
    assert record.test.images == np.sum(digits.test.labels < 4) + np.sum(test.labels[360:] == 0)
    assert "Left out" in record.notes[0]
    data = datasets.load(old)
    assert Fingerprints.load(second.path).seen(data.train).all()
    frames = empty.measure(second.model().served.predict, (8, 8, 1), record.doubt.threshold)
    assert sum(row.answered for row in frames) <= 2
    with pytest.raises(omniflex_edge.InputError, match="--weights decides the model"):
        omniflex_edge.train(weights=first, dataset=new, stem="8x3s1")


def test_a_class_that_the_new_data_lacks_keeps_its_number(digits_run, digits, tmp_path):
    new = arrays(tmp_path / "new.npz", digits.train[:300], (2, 5, 7), digits.test)
    run = omniflex_edge.train(weights=digits_run, dataset=new, epochs=2, runs_dir=tmp_path)
    assert run.record.class_names == digits.class_names
    assert [n for n, score in enumerate(run.record.test.per_class) if score.recall > 80] == [
        2,
        5,
        7,
    ]


def test_near_copies_in_a_given_test_split_leave_every_headline(tmp_path):
    frames, labels = bursts(40, 2), np.arange(40) % 2
    frames[labels.repeat(2) == 1, ..., 0] //= 4
    test = {"x_test": frames[1::2], "y_test": labels}
    np.savez(tmp_path / "all.npz", x_train=frames[:60:2], y_train=labels[:30], **test)
    np.savez(tmp_path / "test.npz", **test)
    options = {"stem": "8x5s4,8x3s2", "epochs": 3, "runs_dir": tmp_path}
    run = omniflex_edge.train("omnivig", tmp_path / "all.npz", **options)
    assert run.record.test.images == 10 and "Left out 30 of the 40" in run.record.notes[0]
    bundle = omniflex_edge.export(
        weights=run, dataset=tmp_path / "all.npz", format="c", out=tmp_path / "bundle"
    )
    assert bundle.manifest.artifacts["c"].verification.images == 10
    report = omniflex_edge.evaluate(bundle, tmp_path / "test.npz", out=tmp_path)
    assert (report.images, report.near_copies, report.unseen.images) == (40, 30, 10)
    assert [row.near_copy for row in report.rows] == [True] * 30 + [False] * 10
    assert "on 10 images that were not learnt" in (tmp_path / "evaluate.md").read_text()


def test_a_model_that_learnt_nothing_says_so_even_when_quiet(cli, tmp_path):
    blank = np.zeros((40, 4, 4), np.uint8) + np.arange(40, dtype=np.uint8)[:, None, None]
    labels = np.arange(20) % 2
    np.savez(
        tmp_path / "x.npz", x_train=blank[:20], y_train=labels, x_test=blank[20:], y_test=labels
    )
    result = cli("train", "--model", "omnivig", "--dataset", "x.npz", "--epochs", 1, "--json", "-q")
    assert "NO BETTER THAN GUESSING" in result.stderr
    record = json.loads(result.stdout)
    assert record["test"]["learnt_nothing"]


def test_a_backbone_learns_gray_photos_in_moments(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    photos = tmp_path / "photos"
    for part, name in itertools.product(("train", "test"), "025"):
        (photos / part / name).mkdir(parents=True)
        for path in sorted((shared / "photos/signs" / part / name).iterdir())[:30]:
            shutil.copy(path, photos / part / name)
    options = {"backbone": "mobilenet-v1-0.25:7", "gray": True, "epochs": 4, "runs_dir": tmp_path}
    with pytest.raises(omniflex_edge.UnavailableError, match="put it at"):
        omniflex_edge.train("omnivig", photos, **options)
    (tmp_path / "models").mkdir(exist_ok=True)
    shutil.copy(shared / "backbones/mobilenet_2_5_128_tf_no_top.h5", tmp_path / "models")
    record = omniflex_edge.train("omnivig", photos, **options).record
    assert record.test.accuracy > 85 and record.spec.backbone.licence == "Apache-2.0"


def test_a_run_on_a_folder_as_the_first_release_split_it_is_still_found(digits, tmp_path):
    for index, (image, label) in enumerate(
        zip(digits.test.pixels(), digits.test.labels % 2, strict=True)
    ):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / f"photos/{label}/{index}.png")
    options = {"recipe": "paper", "epochs": 1, "width": 4, "runs_dir": tmp_path}
    photos = datasets.load(tmp_path / "photos")
    (split,) = migrations.earlier_splits(
        photos, choose_recipe(photos, TrainOptions(recipe="paper"))
    )
    old = ensure_run("omnivig", split, options)
    assert (
        omniflex_edge.train("omnivig", tmp_path / "photos", allow_poor=True, **options).path
        == old.path
    )
