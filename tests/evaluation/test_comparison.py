import pytest
from scipy.stats import binomtest

from omniflex_edge import InputError
from omniflex_edge.evaluation.comparison import compare, mcnemar
from omniflex_edge.reports.evaluation.verdict import comparison_line
from tests.evaluation.examples import evaluated

LABELS = [0, 1] * 20


@pytest.mark.parametrize("counts", [(0, 1), (6, 0), (7, 7), (12, 30), (5100, 4900)])
def test_the_p_value_is_the_exact_binomial_test(counts):
    assert mcnemar(*counts) == pytest.approx(binomtest(counts[0], sum(counts)).pvalue)


def test_it_says_which_model_is_better_or_that_it_cannot_tell():
    good, _ = evaluated(LABELS, LABELS)
    near, _ = evaluated(LABELS, [1, 0, *LABELS[2:]])
    poor, _ = evaluated(LABELS, [0] * 40)
    assert comparison_line(compare(good, poor)).startswith("Better than")
    assert comparison_line(compare(poor, good)).startswith("Worse than")
    assert comparison_line(compare(good, near)).startswith("No clear difference")


def test_classes_are_matched_by_name_and_what_either_model_learnt_is_left_out():
    new, _ = evaluated(LABELS, [0] * 40, seen=4)
    swapped = [1 - label for label in LABELS]
    old, _ = evaluated(swapped, swapped, ("dog", "cat", "bird"), seen=10)
    found = compare(new, old)
    assert (found.scores.images, found.gained, found.lost) == (30, 0, 15)


def test_classes_and_their_folders_match_in_any_case():
    new, _ = evaluated(LABELS, LABELS)
    old, _ = evaluated(LABELS, [0] * 40, ("Cat", "DOG"))
    found = compare(new, old)
    assert (found.scores.images, found.gained, len(found.scores.per_class)) == (40, 20, 2)


def test_a_class_that_the_baseline_does_not_list_is_named():
    new, _ = evaluated(LABELS, LABELS)
    with pytest.raises(InputError, match="the images have the class 'cat', which is not among"):
        compare(new, evaluated(LABELS, LABELS, ("kitten", "dog"))[0])
    for field in ("label", "predicted"):
        rows = (new.rows[0].model_copy(update={field: "fox"}), *new.rows[1:])
        with pytest.raises(InputError, match="rows have the class 'fox'"):
            compare(new, new.model_copy(update={"rows": rows}))


@pytest.mark.parametrize(
    ("options", "cause"), [({"folder": "others"}, "scored on others"), ({"seen": 40}, "learnt")]
)
def test_a_comparison_that_would_mislead_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        compare(evaluated(LABELS, LABELS)[0], evaluated(LABELS, LABELS, **options)[0])
