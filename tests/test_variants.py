"""The paper's open questions, from `train` to every format and through `study`."""

import csv
import json

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge import InputError
from omniflex_edge.api.export import default_folder
from omniflex_edge.models import paper
from omniflex_edge.models.weights import Weights
from omniflex_edge.studies import variants
from omniflex_edge.training.options import TrainOptions, choose_recipe, choose_spec, run_key
from tests import warm
from tests.jobs.support import save_digits


@pytest.mark.parametrize(
    ("options", "formats"),
    [
        ({"fusion": "weighted", "window": 5}, ["tflite", "c"]),
        ({"fusion": "gated", "depth": 2}, ["savedmodel", "onnx", "tflite", "c", "keras"]),
    ],
    ids=["weighted", "gated"],
)
def test_a_variant_trains_exports_and_has_a_budget(options, formats, tmp_path):
    small = {"stem": "16x3s2", "heads": 2, "recipe": "tuned", "epochs": 5, "runs_dir": tmp_path}
    bundle = omniflex_edge.export("hybrid", format=formats, out=tmp_path / "b", **small, **options)
    assert len(bundle.manifest.artifacts) == len(formats)
    for artifact in bundle.manifest.artifacts.values():
        assert artifact.verification.accuracy > 75 and artifact.verification.agreement >= 96
    rows = omniflex_edge.budget(bundle.path, target="nrf52840").rows
    assert len(rows) == 2 and all(row.fits and row.cycles for row in rows)


def test_two_windows_share_neither_a_run_nor_a_bundle(digits):
    specs = [choose_spec("hybrid", digits, TrainOptions(window=side)) for side in (3, 5, 7)]
    recipe, arrays = choose_recipe(digits, TrainOptions()), Weights.random(specs[0]).arrays
    assert len({run_key(spec, recipe, digits) for spec in specs}) == 3
    assert len({Weights(spec, arrays).digest for spec in specs}) == 3
    assert len({default_folder(spec, digits) for spec in specs}) == 3
    assert [bool(paper.published("digits", spec)) for spec in specs] == [True, False, False]


def test_parameters_and_macs_of_the_variants(digits):
    def spec(model="hybrid", **options):
        return choose_spec(model, digits, TrainOptions(**options))

    plain = spec()
    assert spec(fusion="weighted").parameters == plain.parameters + 2 * 32
    assert spec(fusion="weighted").folded_macs == plain.folded_macs
    assert spec(fusion="gated").parameters == plain.parameters + 4 * 32
    assert spec(fusion="gated").folded_macs.total == plain.folded_macs.total + 64 * 4 * 32
    assert spec(depth=3).macs.branches == 3 * plain.macs.branches
    matched = spec("flexivit", matched=True)
    assert (matched.width, matched.parameters, plain.parameters) == (33, 18589, 18570)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("omnivig", {"fusion": "gated"}, "omnivig has one"),
        ("flexivit", {"window": 5}, "flexivit has none"),
        ("hybrid", {"window": 4}, "3, 5 or 7, but is 4"),
        ("hybrid", {"depth": 0}, "depth must be between 1 and 8"),
        ("hybrid", {"matched": True}, "widens flexivit"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(model, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        omniflex_edge.train(model, runs_dir=tmp_path, **options)


@pytest.mark.parametrize(
    ("model", "values", "planned"),
    [
        ("hybrid", {"window": [3, 5]}, [("hybrid", None), ("hybrid --window 5", "hybrid")]),
        ("hybrid", {"width": [32]}, [("hybrid", None)]),
        ("hybrid", {"width": [16]}, [("hybrid", None), ("hybrid --stem 16x3s1", "hybrid")]),
        ("flexivit", {"matched": [True]}, [("hybrid", None), ("flexivit --matched", "hybrid")]),
        (
            "omnivig",
            {"stem": ["8x3s2"], "depth": [2]},
            [
                ("hybrid --stem 8x3s2", "hybrid"),
                ("omnivig --stem 8x3s2 --depth 2", "hybrid --stem 8x3s2"),
            ],
        ),
    ],
)
def test_each_variant_is_planned_with_its_baseline(digits, model, values, planned):
    found = variants.plan([digits], [model], variants.combinations(values), [0], None)
    assert [(t.model_name, t.variant and t.variant.baseline) for t in found] == planned


@warm.worker()
def test_a_study_keeps_variants_apart_from_the_papers_runs(cli, digits, tmp_path):
    common = ["study", "--dataset", save_digits(digits, tmp_path / "small.npz"), "--epochs", 1]
    common += ["--out", "study", "--skip=latency", "--skip=saliency", "--stem", "8x3s2"]
    assert cli(*common, "--seeds", "0,1,2", "--window", 5).exit_code == 0
    done = cli(*common, "--seeds", 0, "--window", 7, "--skip=int8", "--json")
    report = json.loads(done.stdout)
    assert (len(report["runs"]), len(report["variant_runs"]), len(report["not_run"])) == (0, 7, 72)
    base, five, seven = report["variants"]
    assert five["name"] == "hybrid --stem 8x3s2 --window 5" and five["baseline"] == base["name"]
    gain = five["accuracy"]["mean"] - base["accuracy"]["mean"]
    assert np.isclose(five["difference"]["mean"], gain) and five["difference"]["p_holm"]
    assert five["c"]["cost"]["cycles"] > base["c"]["cost"]["cycles"]
    assert (seven["difference"]["verdict"], seven["c"]) == ("too few seeds", None)
    with (tmp_path / "study/variants.csv").open(encoding="utf-8") as stream:
        assert [row["name"] for row in csv.DictReader(stream)][1] == five["name"]
    assert five["name"] in (tmp_path / "study/study.html").read_text(encoding="utf-8")
