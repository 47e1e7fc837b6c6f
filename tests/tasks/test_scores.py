import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from omniflex_edge.tasks.classify.scores import Scores


def scores(confusion, names="abcdefghij"):
    counts = np.array(confusion)
    labels, predicted = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
    return Scores.of(labels, predicted, tuple(names[: len(counts)]))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_the_scores_are_those_of_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    labels, predicted = rng.integers(0, 4, 90), rng.integers(1, 5, 90)
    found = Scores.of(labels, predicted, tuple("abcdef"))
    columns = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(6), zero_division=0
    )
    ours = [(s.precision / 100, s.recall / 100, s.f1 / 100, s.support) for s in found.per_class]
    np.testing.assert_allclose(ours, np.transpose(columns))
    assert found.f1 / 100 == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    balanced = metrics.balanced_accuracy_score(labels, predicted)
    assert found.balanced_accuracy / 100 == pytest.approx(balanced)
    interval = binomtest(int(np.sum(labels == predicted)), 90).proportion_ci(method="wilson")
    assert np.divide(found.interval, 100) == pytest.approx(interval)


@pytest.mark.parametrize(
    ("confusion", "nothing", "poor"),
    [
        ([[95, 0], [5, 0]], True, ("b",)),
        ([[53, 47], [48, 52]], True, ()),
        ([[85, 10], [1, 4]], False, ()),
        ([[1, 0], [0, 1]], False, ()),
        ([[9, 1], [0, 0]], False, ()),
        ([[50, 0, 0], [0, 50, 0], [20, 0, 30]], False, ("c",)),
    ],
)
def test_guessing_and_poor_classes_are_named(confusion, nothing, poor):
    found = scores(confusion)
    assert (found.learnt_nothing, found.poor_classes) == (nothing, poor)
    text = " ".join(found.warnings)
    assert ("GUESSING" in text, "poor recall" in text) == (nothing, bool(poor))
    assert Scores.model_validate_json(found.to_json()) == found
