"""`--unlabelled`, from the command to the bundle."""

import json

import pytest

import omniflex_edge
from omniflex_edge import InputError
from omniflex_edge.search.halving import Search
from omniflex_edge.teaching.review import Contest
from tests import warm
from tests.teaching import examples


@pytest.fixture
def given(tmp_path):
    labelled, dump = examples.write(tmp_path)
    return {
        "dataset": labelled,
        "unlabelled": dump,
        "teacher": examples.tiny_teacher(tmp_path / "t"),
    }


def test_a_search_ends_with_a_student_that_knows_what_it_learnt_from(given, tmp_path, monkeypatch):
    monkeypatch.setattr(Search, "_emulate", lambda *_: None)
    small = {"candidates": 1, "effort": 0.02, "jobs": 1, "optimize": "balanced", "backbone": "none"}
    with warm.worker():
        report = omniflex_edge.fit(
            target="stm32f446", max_latency="2ms", out=tmp_path / "f", **small, **given
        )
    trial, teacher = report.winner.trial, report.teacher
    assert teacher.used and teacher.teacher_test == 100 and report.winner.test.accuracy > 80
    assert trial.recipe.teacher and (trial.round, trial.validation_images) == (3, 6)
    assert teacher.plain_validation == report.trials[1].score and teacher.validation_images == 30
    page = (tmp_path / "f/fit.html").read_text()
    assert "Pictures most worth labelling next" in page
    assert "The model-labelled classes are uneven" in page and "The classes are uneven" not in page
    (given["unlabelled"] / "model-labelled.csv").write_bytes(
        (tmp_path / "f/model-labelled.csv").read_bytes()
    )
    scored = omniflex_edge.evaluate(report.winner.bundle, given["unlabelled"])
    assert scored.learnt_images == teacher.pictures.model_labelled > 50 and scored.unseen is None


def test_training_does_without_a_teacher_that_is_worse_and_says_so(cli, given, monkeypatch):
    monkeypatch.setattr("omniflex_edge.api.teaching.contest", lambda *_: Contest(30, 60, 70, False))
    words = [
        "train",
        "--model",
        "omnivig",
        "--stem",
        "8x3s4",
        "--epochs",
        2,
        "--allow-poor",
        "--json",
    ]
    words += [word for name, path in given.items() for word in (f"--{name}", path)]
    with warm.worker():
        first, second = cli(*words), cli(*words)
    record = json.loads(first.stdout)
    assert not record["teacher"]["used"] and record["recipe"]["epoch_images"] == 320
    assert "was not used" in first.stderr and "Using the run" in second.stderr
    assert Contest(30, 70, 70, False).is_won


def test_what_cannot_work_is_refused(given, belt, tmp_path):
    for changes, cause in [
        ({"unlabelled": None}, "--teacher needs --unlabelled"),
        ({"unlabelled": tmp_path / "absent"}, "a folder or a zip file"),
        ({"unlabelled": given["dataset"] / "test"}, "in labelled too"),
        ({"recipe": "paper"}, "has no teacher"),
        ({"dataset": belt, "backbone": "none"}, "is for classifiers"),
    ]:
        with pytest.raises(InputError, match=cause):
            omniflex_edge.train("omnivig", runs_dir=tmp_path, **given | changes)
