import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import f1_score

import omniflex_edge
from omniflex_edge.models.framework import keras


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
    assert run["spec"]["stem"] == [{"channels": 4, "kernel": 3, "stride": 1}]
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
