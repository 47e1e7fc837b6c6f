from types import SimpleNamespace

import pytest
from scipy import stats

from omniflex_edge.studies.significance import differences, holm

BASE = [90.0, 92.5, 88.0, 91.0, 93.0, 89.5]


def row(name, scores):
    variant = None if name == "hybrid" else SimpleNamespace(baseline="hybrid")
    return [
        SimpleNamespace(name=name, variant=variant, seed=seed, accuracy=score)
        for seed, score in enumerate(scores)
    ]


def test_holm_multiplies_by_the_tests_left_and_keeps_the_order():
    found = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9})
    assert found == pytest.approx({"b": 0.04, "c": 0.09, "a": 0.09, "d": 0.9})


def test_pairs_are_by_seed_and_the_correction_counts_every_variant():
    better = [91.0, 93.0, 89.5, 92.0, 93.5, 91.0]
    lucky = [91.0, 92.5, 89.5, 92.0, 93.0, 90.0]
    noisy = [93.0, 89.0, 90.0, 88.0, 92.0, 92.0]
    rows = [row("hybrid", BASE), row("better", better)[::-1], row("lucky", lucky)]
    found = differences([*rows, row("noisy", noisy)])
    expected = stats.ttest_rel(better, BASE)
    assert found["better"].p == pytest.approx(expected.pvalue)
    assert found["better"].interval == pytest.approx(tuple(expected.confidence_interval()))
    assert found["better"].verdict == "better"
    assert found["lucky"].p < 0.05 < found["lucky"].p_holm
    assert found["lucky"].verdict == found["noisy"].verdict == "no clear difference"


def test_equal_gains_on_three_seeds_prove_nothing():
    found = differences([row("hybrid", BASE), row("same", [score + 0.1 for score in BASE[:3]])])
    assert (found["same"].p, found["same"].verdict) == (0.25, "no clear difference")
