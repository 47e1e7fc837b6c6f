import json
import subprocess
import sys
import time

import numpy as np
import pytest

from omniflex_edge import Bundle, InputError, budget
from omniflex_edge.api.fit import NothingFitsError, fit
from omniflex_edge.runtimes.c import ReferenceSession
from omniflex_edge.search.results import FitReport
from omniflex_edge.store.fingerprints import Fingerprints
from tests import warm

LIMITS = {"target": "nrf52840", "max_latency": "5.5ms", "frame": "32x32:gray8"}
SMALL = LIMITS | {"candidates": 1, "effort": 0.06, "time": "1h"}


def test_a_killed_search_ends_on_a_cluster_with_a_bundle_that_is_as_reported(digits, tmp_path):
    distributed = pytest.importorskip("distributed")
    out, journal = tmp_path / "fit", tmp_path / "fit/trials/journal.json"
    code = f"from omniflex_edge.api.fit import fit; fit('digits', out={str(out)!r}, **{SMALL})"
    with subprocess.Popen([sys.executable, "-c", code]) as first:
        while not journal.exists() and first.poll() is None:
            time.sleep(0.05)
        first.kill()
    (before,) = json.loads(journal.read_text())["trials"]
    (out / "notes.txt").write_text("mine")

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with warm.worker("cluster"), distributed.LocalCluster(n_workers=1, **local) as cluster:
        report = fit(
            "digits", out=out, scheduler=cluster.scheduler_address, package="arduino", **SMALL
        )

    assert report.trials == FitReport.load(out / "fit.json").trials
    assert report.winner.bundle == str(out / "best")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in out.glob("fit.*"))
    assert [trial.round for trial in report.trials] == [3, 2, 1]
    assert report.trials[2].train_seconds == before["train_seconds"]
    assert (out / "notes.txt").read_text() == "mine"
    winner, bundle = report.winner, Bundle.open(out / "best")
    assert bundle.manifest.weights_digest == winner.trial.weights_digest
    (row,) = budget(out / "best", **LIMITS).rows
    assert row == winner.budget and row.sources.instructions == "emulated"

    def accuracy(split):
        logits = ReferenceSession(out / "best/c").outputs(split.pixels())
        return pytest.approx(100 * np.mean(logits.argmax(1) == split.labels))

    assert 85 < winner.test.accuracy == accuracy(digits.test)
    assert winner.trial.refit and Fingerprints.load(out / "best").trained_on(digits.train).all()
    assert bundle.manifest.doubt == winner.trial.doubt and winner.trial.doubt.temperature
    assert (out / "best" / bundle.manifest.artifacts["c"].packages["arduino"]).exists()
    assert (out / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "Whether attention pays at this budget is unknown" in (out / "fit.html").read_text()


@pytest.mark.parametrize(
    ("limit", "words"), [({"max_ram": "100B"}, "RAM is"), ({"max_flash": "1KiB"}, "flash is")]
)
def test_if_nothing_fits_the_closest_is_named_without_any_training(tmp_path, limit, words):
    with pytest.raises(NothingFitsError, match=f"The closest is .* --stem .*{words}") as caught:
        fit("digits", target="rp2040", out=tmp_path, **limit)
    assert caught.value.report == FitReport.load(tmp_path / "fit.json")
    assert not (tmp_path / "best").exists() and not (tmp_path / "trials").exists()


def test_the_command_exits_1_with_its_json_if_nothing_fits(cli):
    result = cli("fit", "--dataset", "digits", "--target", "rp2040", "--max-latency=1us", "--json")
    assert result.exit_code == 1 and "no model fits rp2040" in result.stderr
    report = json.loads(result.stdout)
    assert report["winner"] is None and report["closest"]["cost"]["source"] == "estimated"


def test_a_frames_conversion_counts_against_the_limits(cli):
    words = ("--dataset=digits", "--target=nrf52840", "--max-latency=5ms")
    result = cli("fit", *words, "--frame=320x240:rgb565-le", "--json")
    assert result.exit_code == 1 and "includes converting the frame" in result.stderr
    report = json.loads(result.stdout)
    assert report["limits"]["frame"] == "320x240:rgb565-le"
    assert report["closest"]["cost"]["cycles"] > 10 * 320 * 240


def test_a_quarter_of_the_memory_is_left_for_the_firmware_unless_a_limit_is_given(cli):
    words = ("fit", "--dataset=digits", "--target=stm32f446", "--max-latency=1us")
    assert "leave 32.0 KiB of RAM and 128.0 KiB of flash" in cli(*words).stdout
    limits = json.loads(cli(*words, "--max-ram=1MiB", "--json").stdout)["limits"]
    assert (limits["ram_bytes"], limits["flash_bytes"]) == (128 * 1024, 384 * 1024)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"time": "15"}, "write it with a unit"),
        ({"time": "0s"}, "more than zero"),
        ({"effort": float("nan")}, "--effort"),
        ({"candidates": 0}, "--candidates"),
        ({"jobs": 0}, "jobs"),
        ({"seed": -1}, "seed"),
        ({"clock": 0}, "clock"),
        ({"frame": "qvga"}, "not a frame"),
        ({"max_ram": "250"}, "write 250KiB"),
        ({"format": "coreml"}, "no format"),
        ({"package": "keil"}, "no package"),
        ({"backbone": "resnet"}, "neither a file nor"),
        ({"name": "9 lives"}, "9 lives"),
        ({"target": "nrf5284"}, "Did you mean nrf52840"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(tmp_path, option, message):
    with pytest.raises(InputError, match=message):
        fit("digits", out=tmp_path / "fit", **SMALL | option)
    assert not (tmp_path / "fit").exists()


def test_a_folder_that_cannot_take_the_bundle_is_refused_before_training(tmp_path):
    (tmp_path / "best").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        fit("digits", out=tmp_path, **SMALL)
    assert (tmp_path / "best").read_text() == "mine" and not (tmp_path / "trials").exists()
