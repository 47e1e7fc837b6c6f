"""The report, from entries that are made up on the pattern of a stored study."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.reports.study import figures, files, tables
from omniflex_edge.reports.tables import to_terminal
from omniflex_edge.studies import grid, summary
from omniflex_edge.studies.findings import JobFailure, StudyReport
from omniflex_edge.studies.ledger import Ledger

STORED = StudyReport.load(Path(__file__).parents[2] / "fixtures/v1/study/study.json")
MARKUP = '=<img src=x onerror="alert(1)"> & $co$'


def entry(dataset="digits", model="hybrid", seed=0, data=None, **fields):
    """A reproduction whose three seeds average one point above the paper."""
    pattern, known = STORED.runs[0], dataset if dataset in paper.SETUPS else "digits"
    row = paper.results()[known, model]
    return pattern.model_copy(
        update={
            "dataset": pattern.dataset.model_copy(update={"name": dataset} | (data or {})),
            "model": model,
            "seed": seed,
            "run": f"{model}-{dataset}-{seed}",
            "epochs": paper.SETUPS[known].epochs,
            "accuracy": row.accuracy + seed,
            "f1": row.f1 + seed,
            "saliency": None,
            "noise": None,
        }
        | fields
    )


def timed(milliseconds, hardware="one", alone=True, threads=1):
    pattern = STORED.runs[0].latency
    where = {"hardware": hardware, "alone": alone, "threads": threads}
    return pattern.model_copy(
        update={
            "warm": pattern.warm.model_copy(update={"mean_ms": milliseconds}),
            "conditions": pattern.conditions.model_copy(update=where),
        }
    )


def report(*runs, **fields):
    return summary.completed(StudyReport(runs=runs, **fields))


def sheet(study, name):
    return list(csv.DictReader(io.StringIO(files.data(study)[name].decode())))


def test_a_reproduction_stands_beside_the_published_figure_and_the_difference():
    study = report(*(entry(seed=seed) for seed in (2, 0, 1)))
    assert [row[1:4] for row in tables.results(study, "digits").rows] == [
        ("measured", "91.00 ± 1.00", "90.72 ± 1.00"),
        ("published", "90.00 ± 2.82", "89.72 ± 2.93"),
        ("difference", "+1.00", "+1.00"),
    ]
    assert float(sheet(study, "summary.csv")[0]["accuracy_difference"]) == pytest.approx(1)
    assert [row["seed"] for row in sheet(study, "results.csv")] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"epochs": 31}, "the paper trains for 30 epochs"),
        ({"data": {"subset": True, "as_published": False}}, "a subset"),
        ({"data": {"as_published": False}}, "the images were resized"),
        ({"data": {"kind": "npz", "as_published": False}}, "not one of the paper's datasets"),
    ],
)
def test_other_data_or_another_budget_is_never_a_reproduction(changes, reason):
    study = report(entry(noise=STORED.runs[0].noise, **changes))
    text = to_terminal(tables.tables(study))
    assert f"not a reproduction: {reason}" in text
    assert "published" not in text
    assert len(study.not_run) == 72
    assert sheet(study, "results.csv")[0]["reproduction"] == "False"


@pytest.mark.parametrize("odd", [{"hardware": "two"}, {"alone": False}, {"threads": 8}])
def test_latencies_are_pooled_only_from_one_quiet_machine(odd):
    latencies = timed(1), timed(100, **odd), timed(3)
    study = report(*(entry(seed=seed, latency=latency) for seed, latency in enumerate(latencies)))
    table = tables.results(study, "digits")
    assert table.rows[0][4] == "2.000 ± 1.414"
    assert any("of seed 0,2 only" in note for note in table.notes)
    assert [float(row["warm_ms"]) for row in sheet(study, "results.csv")] == [1, 100, 3]


def test_the_sheets_name_the_runtime_of_each_latency():
    runtimes = ["Keras 3.1", "Keras 3.2", "Keras 3.2"]
    latencies = [*(timed(1).model_copy(update={"runtime": name}) for name in runtimes), None]
    study = report(*(entry(seed=seed, latency=latency) for seed, latency in enumerate(latencies)))
    assert [row["latency_runtime"] for row in sheet(study, "results.csv")] == [*runtimes, ""]
    assert sheet(study, "summary.csv")[0]["latency_runtime"] == "Keras 3.2"


def test_latencies_from_a_busy_machine_stand_alone():
    study = report(*(entry(seed=n, latency=timed(1 + n, alone=False)) for n in (0, 1)))
    measured, _, difference = tables.results(study, "digits").rows
    assert (measured[4], difference[4]) == ("1.000, 2.000 †", "")
    assert sheet(study, "summary.csv")[0]["warm_ms"] == ""


def test_training_times_from_different_devices_are_not_averaged():
    study = report(entry(train_seconds=1), entry(seed=1, train_seconds=9, device="gpu (T4)"))
    assert tables.results(study, "digits").rows[0][6] == "1.0, 9.0 ‡"


def test_noise_has_the_population_deviation_as_table_15_does():
    pattern = STORED.runs[0].noise
    flat = [pattern.curves[0].model_copy(update={"accuracy": (n,) * 7}) for n in (80.0, 90.0)]
    study = report(
        *(entry(seed=n, noise=pattern.model_copy(update={"curves": (flat[n],)})) for n in (0, 1))
    )
    assert [row[3] for row in tables.noise(study, "digits").rows] == ["85.0 ± 5.0", "88.8", "-3.8"]


def test_the_cells_that_have_not_been_run_are_named():
    runs = [entry(d, m, s) for d in paper.SETUPS for m in MODELS for s in range(3)]
    whole = report(*runs)
    assert (whole.not_run, tables.gaps(whole)) == ((), [])
    assert "does not reproduce" not in to_terminal([tables.comparisons(whole)])
    assert tables.comparisons(whole).rows[3][4:7] == ("25", "11", "0.3828")
    part = report(*runs[:4], *runs[9:-9])
    assert tables.coverage_line(part) == "58 of the paper's 72 runs have been repeated"
    assert tables.gaps(part) == [
        "Not run as in the paper: digits (flexivit seed 1,2; hybrid), stl10."
    ]


def test_runs_with_another_budget_are_set_aside_and_come_back(digits):
    def asked(stored, epochs):
        return Ledger(stored, grid.plan([digits], MODELS, [0], epochs), None, print).report()

    later = asked(STORED, None)
    assert (later.runs, later.set_aside) == ((), STORED.runs)
    assert "saliency-digits.png" in files.outdated(later)
    assert asked(later, 2).runs == STORED.runs


@pytest.mark.parametrize(("pictures", "models"), [(1, 1), (1, 3), (2, 1), (2, 8)])
def test_nothing_is_cut_off_at_the_edge_of_a_saliency_figure(pictures, models):
    drawn = figures.saliency([[STORED.runs[0].saliency] * models] * pictures)
    pixels = np.asarray(Image.open(io.BytesIO(drawn)).convert("L"))
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def test_the_page_in_chromium(tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    pattern = STORED.runs[0]
    odd_map = pattern.saliency.model_copy(update={"label": MARKUP})
    study = report(
        *(entry("digits", model, seed, noise=pattern.noise) for model in MODELS for seed in (0, 1)),
        entry(MARKUP, data={"kind": "npz", "as_published": False}, saliency=odd_map),
        notes=(MARKUP,),
        failures=(JobFailure(dataset="usps", phase="data", error=MARKUP),),
    )
    assert sheet(study, "results.csv")[-1]["dataset"] == f"'{MARKUP}"
    path, requests = tmp_path / "study.html", set()
    path.write_bytes(files.page(study)["study.html"])
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab = browser.new_page(offline=True, bypass_csp=True)
        tab.on("request", lambda request: requests.add(request.url))
        tab.goto(path.as_uri())
        for width in (1280, 360):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert "6 of the paper's 72 runs" in tab.inner_text("#verdict")
        assert tab.inner_text("#coverage").count("not run") == 21
        assert "too few datasets" in tab.inner_text("#tests")
        assert "92.04 ± 1.37" in tab.inner_text("#dataset-1")
        assert "Not a reproduction" in tab.inner_text("#dataset-2")
        for place in ("#verdict", "#failures", "#dataset-2 h2"):
            assert MARKUP in tab.inner_text(place)
        browser.close()
    assert requests == {path.as_uri()}
