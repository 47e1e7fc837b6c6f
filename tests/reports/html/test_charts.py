import numpy as np

from omniflex_edge.reports.html.charts import LogAxis, peaks


def test_an_axis_holds_its_values_and_has_a_few_ticks():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = 10 ** (rng.uniform(-4, 8) + rng.uniform(0, rng.uniform(0, 9), rng.integers(1, 5)))
        axis = LogAxis.around(values)
        assert all(0 < axis.place(value) < 100 for value in values)
        assert 2 <= len(axis.ticks) <= 6


def test_thinning_a_long_graph_keeps_its_peak():
    values = np.random.default_rng(0).permutation(5001).tolist()
    kept = peaks(values, 200)
    assert 150 < len(kept) <= 200 and kept == sorted(kept)
    assert values.index(5000) in kept
    assert peaks([3, 1, 2], 200) == [0, 1, 2]
