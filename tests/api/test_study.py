import csv
import dataclasses
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

import omniflex_edge
from omniflex_edge import StudyFailedError, datasets, study
from omniflex_edge.jobs.process import Process
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.studies.findings import PHASES, StudyReport
from omniflex_edge.studies.grid import plan
from tests import warm
from tests.jobs.support import EPOCHS, has_ended, python, save_digits, wait_for

STORED = Path(__file__).parents[1] / "fixtures/v1/study"
# Tests that run in the background would pass on a SIGINT that is ignored.
COMMAND = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from omniflex_edge.cli import main; main()"
)


def rows(path):
    with path.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def story(digits, tmp_path_factory):
    """One study that is killed, interrupted, and at last finished beside a run that diverges."""
    folder = tmp_path_factory.mktemp("story")
    data, out = save_digits(digits, folder / "small.npz"), folder / "study"
    # With all threads, as `train` has them, since the sums depend on their number.
    command = ["-c", COMMAND, "study", "--dataset", data, "--model", "omnivig"]
    command += ["--seeds", 0, "--epochs", EPOCHS, "--threads", 0, "--out", out]

    def checkpoint():
        path = next(out.glob("runs/*/checkpoint.npz"), None)
        return path and Checkpoint.load(path)

    def stopped(number, after):
        with python(*command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            wait_for(lambda: process.poll() or ((now := checkpoint()) and len(now.history) > after))
            children = psutil.Process(process.pid).children()
            # A terminal sends Ctrl-C to the whole group. `kill` reaches the study alone.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            errors = process.communicate()[1]
        assert children and wait_for(lambda: all(map(has_ended, children)), 60)
        return SimpleNamespace(status=process.returncode, errors=errors, kept=checkpoint())

    killed = stopped(signal.SIGKILL, 1)
    interrupted = stopped(signal.SIGINT, len(killed.kept.history))

    (doomed,) = plan([datasets.load(data)], ["omnivig"], [1], EPOCHS)
    broken = [np.full_like(a, np.nan) if a.ndim else a for a in killed.kept.state]
    dataclasses.replace(killed.kept, state=broken).save(
        out / f"runs/{doomed.folder}/checkpoint.npz"
    )
    options = {"model": "omnivig", "epochs": EPOCHS, "threads": 0, "out": out}
    with warm.worker(), pytest.raises(StudyFailedError) as failure:
        study(data, seeds="1,0", noise=True, note="A note.", **options)
    return SimpleNamespace(
        data=data, out=out, killed=killed, interrupted=interrupted, error=failure.value
    )


@pytest.fixture
def idle(monkeypatch):
    """Fail if the study starts any job."""
    monkeypatch.setattr(Process, "start", lambda *_: pytest.fail("a job was started"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def test_a_killed_and_interrupted_study_ends_as_an_unbroken_training_does(story, common_folder):
    before, later = story.killed.kept.history, story.interrupted.kept.history
    assert 0 < len(before) < len(later) < EPOCHS
    assert f"resuming after epoch {len(before)}" in story.interrupted.errors
    assert story.interrupted.status == 130
    assert "Traceback" not in story.interrupted.errors
    unbroken = omniflex_edge.train(
        "omnivig", story.data, epochs=EPOCHS, runs_dir=common_folder / "runs"
    )
    run = omniflex_edge.Run.open(story.out / "runs" / unbroken.path.name)
    assert run.weights.digest == unbroken.weights.digest
    assert run.record.test == unbroken.record.test
    # Even their times are the same, so no epoch was trained twice.
    assert run.record.history[: len(later)] == later
    assert later[: len(before)] == before
    assert {p.name for p in run.path.glob("[!.]*")} == {p.name for p in unbroken.path.glob("[!.]*")}


def test_one_failed_run_is_reported_and_the_rest_is_done(story):
    report = story.error.report
    assert story.error.exit_status == 1
    assert "omnivig on small, seed 1 (training): training diverged" in str(story.error)
    assert [run.seed for run in report.runs] == [0]
    assert StudyReport.load(story.out / "study.json") == report
    assert "training diverged" in (story.out / "study.html").read_text(encoding="utf-8")


def test_every_phase_is_measured(story):
    (run,) = story.error.report.runs
    assert run.trained is None  # It was resumed, so its conditions are not known.
    assert (len(run.latency.warm.samples_ms), run.latency.warm.images) == (10, 40)
    assert run.latency.unwarmed_ms > 0
    assert {e.format: e.cost.sources.instructions for e in run.int8} == {
        "c": "emulated",
        "tflite": "estimated",
    }
    assert [e.float_accuracy for e in run.int8] == [run.accuracy] * 2
    assert all(e.agreement > 80 for e in run.int8)
    clean = {curve.format: curve.accuracy[0] for curve in run.noise.curves}
    assert clean == {"float": run.accuracy} | {e.format: e.accuracy for e in run.int8}
    assert all(curve.accuracy[-1] < curve.accuracy[0] for curve in run.noise.curves)
    assert np.shape(run.saliency.values) == (8, 8)
    (row,) = rows(story.out / "results.csv")
    assert (row["dataset"], row["model"], row["seed"]) == ("small", "omnivig", "0")
    assert (float(row["accuracy"]), float(row["f1"])) == (run.accuracy, run.f1)
    assert {path.name for path in story.out.glob("*.png")} == {
        f"{figure}-small.png" for figure in ("noise", "exports-noise", "saliency")
    }


def test_a_finished_study_does_nothing_again_unless_asked(story, tmp_path, monkeypatch):
    class StartedError(Exception):
        pass

    def start(_, call):
        raise StartedError(call.body)

    monkeypatch.setattr(Process, "start", start)
    out = shutil.copytree(story.out, tmp_path / "copy")
    options = {"model": "omnivig", "seeds": 0, "epochs": EPOCHS, "noise": True, "out": out}
    assert study(story.data, **options) == story.error.report
    with pytest.raises(StartedError, match=r"studies\.timing.*latency"):
        study(story.data, redo="latency", **options)
    with pytest.raises(StartedError, match=r"studies\.deployment"):
        study(story.data, target="rp2040", **options)


def test_a_study_of_the_first_release_opens_and_takes_more_datasets(stored, story, cli, idle):
    first = json.loads((STORED / "study.json").read_text(encoding="utf-8"))
    skips = [word for phase in PHASES for word in ("--skip", phase)]
    common = ["study", "--model", "omnivig", "--seeds", 0, "--out", stored, *skips]
    result = cli(*common, "--epochs", 2)
    assert result.exit_code == 0
    assert "not a reproduction: the paper trains for 30 epochs" in result.stdout
    assert "published" not in result.stdout
    assert "exported and costed by omniflex-edge 0.1.0" in result.stdout
    with pytest.raises(pytest.fail.Exception, match="a job was started"):
        study(model="omnivig", seeds=[0], epochs=2, out=stored, skip=set(PHASES) - {"int8"})

    # A run that `train` could have left there is adopted.
    name = story.error.report.runs[0].run
    shutil.copytree(story.out / "runs" / name, stored / "runs" / name)
    result = cli(*common, "--dataset", story.data, "--epochs", EPOCHS, "--json", "--note", "Busy.")
    found = json.loads(result.stdout)
    assert [run["run"] for run in found["runs"]] == [*(run["run"] for run in first["runs"]), name]
    for old, new in zip(first["runs"], found["runs"], strict=False):
        assert all(new[field] == old[field] for field in ("accuracy", "f1", "seed", "epochs"))
        assert new["latency"]["warm"]["samples_ms"] == old["latency"]["warm"]["samples_ms"]
    assert (len(found["not_run"]), found["notes"]) == (72, ["Busy."])
    assert [row["dataset"] for row in rows(stored / "results.csv")] == ["digits", "digits", "small"]


def test_a_dataset_that_cannot_be_had_does_not_stop_the_others(stored, idle, tmp_path):
    with pytest.raises(StudyFailedError) as failure:
        study(
            ["usps", "digits"],
            **{"model": "omnivig", "seeds": [0], "epochs": 2, "skip": PHASES},
            data_dir=tmp_path / "none",
            out=stored,
        )
    assert failure.value.exit_status == 2
    assert [(f.dataset, f.phase) for f in failure.value.report.failures] == [("usps", "data")]
    assert len(failure.value.report.runs) == 2


def test_all_is_72_runs_with_the_time_they_take(cli, monkeypatch):
    def absent(source, _):
        raise omniflex_edge.InputError(f"{source} is absent")

    monkeypatch.setattr("omniflex_edge.api.study.load_dataset", absent)
    result = cli("study", "--dataset", "all", "--dataset", "digits")
    assert "Runs in the grid: 72." in result.stderr
    assert "17.5 h" in result.stderr
    assert result.exit_code == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seeds", "0,one"], "is not a list of seeds"),
        (["--seeds", "-1"], "is not a list of seeds"),
        (["--seeds", "9999999999"], "the seed must be between"),
        (["--epochs", 0], "epochs must be at least 1"),
        (["--dataset", "digts"], "Did you mean digits?"),
        (["--target", "rp2004"], "Did you mean rp2040?"),
        (["--skip", "noise", "--noise"], "both asked for and skipped"),
        (["--jobs", 0], "number of jobs"),
        (["--threads", -1], "threads must be"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(cli, idle, tmp_path, words, message):
    result = cli("study", *words)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 99', "upgrade omniflex-edge"),
        ('"name": "digits"', '"name": "a/../../b"', "is not a dataset's name"),
        ('"runs": [', '"runs": [[', "not valid JSON"),
    ],
)
def test_a_study_that_cannot_be_read_is_left_as_it_is(stored, cli, idle, old, new, message):
    path = stored / "study.json"
    path.write_text(text := path.read_text().replace(old, new))
    result = cli("study", "--out", stored)
    assert (result.exit_code, path.read_text()) == (2, text)
    assert message in result.stderr


def test_saliency_takes_any_picture_and_run(cli, story, digits, tmp_path):
    (entry,) = story.error.report.runs
    picture = Image.fromarray(digits.test[:1].pixels()[0, :, :, 0])
    picture.resize((32, 32), Image.Resampling.NEAREST).convert("RGB").save(tmp_path / "$six$.png")
    run, other = story.out / "runs" / entry.run, next(STORED.glob("runs/*"))
    result = cli("saliency", run, "$six$.png", "--compare", other, "--json", "--out", "maps")
    ours, theirs = json.loads(result.stdout)["rows"]
    np.testing.assert_allclose(ours["values"], entry.saliency.values, atol=1e-3)
    assert ours["label"] == entry.saliency.label
    assert ours["values"] != theirs["values"]
    assert (ours["run"], theirs["run"]) == (f"runs/{entry.run}", f"runs/{other.name}")
    assert Image.open(tmp_path / "maps/saliency.png").format == "PNG"
    assert "is not a finished run" in cli("saliency", tmp_path, "$six$.png").stderr
    assert "gone.png does not exist" in cli("saliency", run, "gone.png").stderr
