from omniflex_edge.evaluation.gates import missed, parse_percent
from tests.evaluation.examples import evaluated


def test_a_model_that_calls_every_cat_a_dog_passes_on_accuracy_but_not_on_recall():
    report, _ = evaluated([0] * 5 + [1] * 95, [1] * 100)
    assert missed(report, 95, None) == ()
    assert missed(report, 95, 1) == ("the recall of cat is 0.00%, below 1%",)


def test_a_score_that_equals_its_gate_passes():
    report, _ = evaluated([0] * 100, [0] * 57 + [1] * 43)
    assert missed(report, 57, 57) == ()
    assert len(missed(report, 57.01, 57.01)) == 2


def test_learnt_images_never_pass_a_gate():
    labels, predicted = [0] * 8 + [1] * 2, [0] * 9 + [1]
    assert missed(evaluated(labels, predicted)[0], 80, 50) == ()
    accuracy, recall = missed(evaluated(labels, predicted, seen=8)[0], 80, 50)
    assert "not learnt is 50.00%" in accuracy and "every image of cat was learnt" in recall
    everything, _ = evaluated(labels, predicted, seen=10)
    assert "every one of these images" in missed(everything, 1, None)[0]
    assert missed(everything, None, None) == ()


def test_a_per_cent_may_have_its_sign():
    assert [parse_percent("", p) for p in (90, " 90 %", "0.5%", 0, None)] == [90, 90, 0.5, 0, None]
