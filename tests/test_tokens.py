"""Flexible patches and kept tokens, from training to every format and through `study`."""

import csv

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge import InputError
from omniflex_edge.backends.c.cost import layout_of
from omniflex_edge.graph import ops
from omniflex_edge.models import patches
from omniflex_edge.models.weights import Weights
from omniflex_edge.search import space
from omniflex_edge.training.options import TrainOptions, choose_spec
from tests import helpers, warm
from tests.backends.c import cases
from tests.backends.c.test_kernels import check
from tests.jobs.support import save_digits

SMALL = {"width": 16, "heads": 2, "recipe": "tuned", "epochs": 8}


def test_one_training_serves_two_patch_sizes(cli, tmp_path):
    run = omniflex_edge.train("hybrid", patch="4, 2", position=True, runs_dir=tmp_path, **SMALL)
    recorded = omniflex_edge.Run.open(run.path).record.patch_accuracy
    assert recorded.keys() == {2, 4} and recorded[4] > 75 and recorded[2] > 45
    for size, tokens in ((2, 16), (4, 4)):
        done = cli("export", "--weights", run.path, "--patch", size, "--format=c")
        assert done.exit_code == 0 and "do nothing" not in done.stderr, done.stderr
        manifest = omniflex_edge.Bundle.open(f"export/hybrid-patch-{size}-digits").manifest
        assert manifest.spec.tokens == tokens
        assert manifest.artifacts["c"].verification.float_accuracy == pytest.approx(
            recorded[size], abs=0.3
        )
    for source, cause in (
        (run.path, "has --patch 2,4"),
        ("export/hybrid-patch-4-digits", "its run"),
    ):
        done = cli("export", "--weights", source, "--patch=3", "--format=c")
        assert done.exit_code == 2 and cause in done.stderr


def test_a_smaller_patch_of_a_smaller_picture_gives_the_same_tokens(digits):
    spec = choose_spec("omnivig", digits, TrainOptions(patch=(2, 4)))
    whole = Weights.random(spec)
    small = np.random.default_rng(0).random((1, 8, 8, 1))
    small = small[:, ::2, ::2].repeat(2, 1).repeat(2, 2)  # flat within each patch of 2
    found = patches.weights_at(whole, 2).network.trace(small)["stem0"]
    expected = whole.network.trace(small.repeat(2, 1).repeat(2, 2)[:, :8, :8])["stem0"]
    np.testing.assert_allclose(found[:, :2, :2], expected, atol=1e-5)


def test_the_highest_tokens_are_kept_and_the_earlier_wins_a_tie():
    ranked = np.array([[1, 3], [0, 0], [2, 2], [5, 4], [4, 0], [9, 0]]).reshape(1, 2, 3, 2)
    kept = ops.TopTokens(count=4).forward({}, np.arange(6).reshape(1, 2, 3, 1), ranked)
    assert kept.ravel().tolist() == [3, 5, 0, 2]


def test_kept_tokens_in_c_on_every_path(tmp_path):
    """On the black and white pictures, nearly all the ranks tie."""
    spec = cases.spec_of("hybrid", (7, 9, 1), "6x3s1", heads=2, keep=13, fusion="gated")
    check(cases.quantized(spec), tmp_path)


@pytest.mark.parametrize("model", ["hybrid", "flexivit"])
@pytest.mark.parametrize("rule", ["contrast", "grid"])
def test_attention_gets_only_the_kept_tokens(digits, model, rule):
    spec = choose_spec(model, digits, TrainOptions(keep=12, keep_by=rule))
    graph = layout_of(spec.folded_graph, "dsp").graph
    assert graph.positions(graph.by_name["attention"]) == 12


def test_a_model_that_keeps_tokens_exports_to_every_format_and_imports_again(digits, tmp_path):
    formats = ["savedmodel", "onnx", "tflite", "tflite-float32", "c", "keras"]
    bundle = omniflex_edge.export(
        "hybrid", keep=16, format=formats, out=tmp_path / "b", runs_dir=tmp_path, **SMALL
    )
    for artifact in bundle.manifest.artifacts.values():
        assert artifact.verification.accuracy > 50 and artifact.verification.agreement >= 90
    assert all(row.fits for row in omniflex_edge.budget(bundle.path, target="nrf52840").rows)
    pytest.importorskip("tflite_micro")
    from omniflex_edge.runtimes.tflm import TflmSession

    expected = bundle.model().served.predict(images := digits.test[:40].floats())
    on_micro = TflmSession(bundle.artifact_path("tflite")).predict(images)
    assert np.mean(on_micro.argmax(1) == expected.argmax(1)) >= 0.85
    for format in ("keras", "onnx"):
        network = helpers.imported(bundle.artifact_path(format), (0, 1)).folded
        np.testing.assert_allclose(
            helpers.probabilities(network, images[:8]), expected[:8], atol=1e-4
        )
        assert layout_of(network.graph, "dsp").steps


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("omnivig", {"keep": 4}, "one layer of attention"),
        ("hybrid", {"keep": 4, "depth": 2}, "one layer of attention"),
        ("hybrid", {"keep": 65}, "between 1 and 64"),
        ("hybrid", {"keep": 0}, "between 1 and 64"),
        ("hybrid", {"keep": 11, "keep_by": "grid"}, "no grid on a 8x8 map"),
        ("hybrid", {"keep_by": "grid"}, "needs --keep"),
        ("hybrid", {"patch": "2;4"}, "write it like 2,4"),
        ("hybrid", {"patch": (0, 2)}, "a patch size must be between 1 and 16"),
        ("hybrid", {"patch": (2, 4), "stem": "8x3s1:bn"}, "only one patch size"),
        ("hybrid", {"patch": 2, "stem": "max2s2,8x3s1"}, "begins with a convolution"),
    ],
)
def test_what_cannot_be_trained_is_refused(model, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        omniflex_edge.train(model, runs_dir=tmp_path, **options)


@pytest.mark.parametrize(
    ("shape", "tokens"), [((8, 8, 1), 64), ((28, 28, 1), 196), ((96, 96, 3), 144)]
)
def test_fit_tries_a_finer_map_of_which_attention_keeps_a_quarter(shape, tokens):
    (family,) = (each for each in space._FIRST if each.keep)
    spec = space._spec(family, 8, shape, 10, 0)
    assert (spec.tokens, spec.keep) == (tokens, tokens // 4)


def test_a_study_has_a_point_for_each_patch_size(digits, tmp_path):
    data = save_digits(digits, tmp_path / "few.npz")
    with warm.worker():
        skip = "latency", "noise", "saliency"
        omniflex_edge.study(data, patch="2,4", seeds=0, epochs=1, skip=skip, out=tmp_path)
    rows = {row["name"]: row for row in csv.DictReader((tmp_path / "variants.csv").open())}
    cycles = [
        int(rows[name]["cycles"])
        for name in ("hybrid", *(f"hybrid --patch 2,4, at {n}" for n in (2, 4)))
    ]
    assert cycles == sorted(set(cycles), reverse=True)
    assert (tmp_path / "variants-few.png").exists()
    assert "Accuracy against cycles" in (tmp_path / "study.html").read_text()
