import csv

import pytest

from omniflex_edge.studies import significance, summary


def figures(comparisons):
    return {
        (c.baseline, c.metric, c.over): (c.w_plus, c.w_minus, round(c.p, 4)) for c in comparisons
    }


def test_the_published_means_give_table_14_and_the_values_in_its_text():
    found = figures(summary.published_comparisons())
    assert found["omnivig", "f1", "datasets"] == (36, 0, 0.0078)
    assert found["flexivit", "f1", "datasets"] == (25, 11, 0.3828)
    assert found["omnivig", "f1", "datasets without svhn"][2] == 0.0156
    assert round(found["flexivit", "f1", "datasets without svhn"][2], 2) == 0.58
    assert found["omnivig", "accuracy", "datasets"][2] == 0.0078
    assert round(found["flexivit", "accuracy", "datasets"][2], 2) == 0.46


@pytest.mark.parametrize("metric", ["f1", "accuracy"])
def test_the_reference_table_gives_the_same(shared, metric):
    with (shared / "paper/results.csv").open() as stream:
        scores = {(r["dataset"], r["model"], 0): float(r[metric]) for r in csv.DictReader(stream)}
    ours = [c for c in summary.published_comparisons() if c.metric == metric]
    assert significance.compare(scores, metric, runs=False) == ours


def test_zeros_are_dropped_and_ties_share_ranks_despite_rounding():
    assert significance.signed_ranks([0.3 - 0.1, 0.0, 0.2 - 0.4, 1.0])[:3] == (3, 4.5, 1.5)


def sweep(datasets, seeds, gain=1.0):
    return {
        (f"set{d}", model, seed): 50 + (model == "hybrid") * gain * (1 + d + seed / 10)
        for d in range(datasets)
        for seed in range(seeds)
        for model in ("omnivig", "hybrid")
    }


def test_too_few_datasets_get_a_statement_and_no_p_value():
    across_datasets, across_runs = significance.compare(sweep(5, 3), "f1")
    assert across_datasets.p is None
    assert across_datasets.statement == "too few datasets to test: 5, and it takes 6"
    assert (across_runs.ahead, across_runs.p) == (15, 2 / 2**15)
    assert significance.compare(sweep(6, 1, -1), "f1")[0].statement == "significant: omnivig ahead"
    assert "with a difference" in significance.compare(sweep(8, 1, 0), "f1")[0].statement


def test_a_seed_without_its_pair_is_left_out():
    lopsided = sweep(6, 1) | {("set0", "hybrid", 7): 0.0, ("other", "omnivig", 0): 99.0}
    assert significance.compare(lopsided, "f1") == significance.compare(sweep(6, 1), "f1")
