import dataclasses

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.datasets import Split
from omniflex_edge.search import rounds
from omniflex_edge.search.mirroring import survives_mirroring
from omniflex_edge.search.trial import judge

LABELS = np.repeat(np.arange(10), 30)


def answers(share, seed):
    rng = np.random.default_rng(seed)
    wrong = (LABELS + rng.integers(1, 10, len(LABELS))) % 10
    return np.where(rng.random(len(LABELS)) < share, LABELS, wrong)


def test_mirroring_is_safe_only_with_evidence_for_every_class():
    plain = answers(0.8, 0)
    assert survives_mirroring(LABELS, plain, answers(0.8, 1))
    assert not survives_mirroring(LABELS, plain, answers(0.5, 1))
    assert not survives_mirroring(LABELS, plain, np.where(LABELS == 3, 4, answers(0.8, 1)))
    assert not survives_mirroring(LABELS, answers(0.1, 0), answers(0.1, 0))
    assert not survives_mirroring(LABELS[::6], plain[::6], plain[::6])


def test_two_classes_that_the_model_mixes_up_may_be_mirror_images():
    muddled = np.where(LABELS < 2, np.arange(len(LABELS)) % 2, LABELS)
    assert not survives_mirroring(LABELS, muddled, muddled)


def test_uneven_classes_are_judged_by_balanced_accuracy():
    labels = np.repeat([0, 1], [95, 5])
    always_dog = judge(np.tile([2.0, 0.0], (100, 1)), labels, True, False)
    assert always_dog.validation_accuracy == 95 and always_dog.score == pytest.approx(50)
    assert always_dog.validation_error > 10


def test_small_data_is_scored_once_on_every_image_and_never_on_a_learnt_one(digits):
    data = datasets.with_validation(dataclasses.replace(digits, train=digits.train[:500]))
    first, _, final = rounds.rounds_for(data)
    parts = rounds.folds_for(data, first)
    assert sorted(np.concatenate([fold.scored for fold in parts])) == list(range(500))
    assert all(len({*fold.train, *fold.scored}) == 500 == sum(map(len, fold)) for fold in parts)
    (whole,) = rounds.folds_for(data, final)
    assert (len(whole.train), len(whole.scored)) == (500, 0)


def test_neighbouring_files_and_copies_share_a_fold():
    raw = np.arange(18, dtype=np.uint8).reshape(-1, 1, 1, 1)
    raw[17] = raw[0]
    order = np.random.default_rng(0).permutation(17).tolist()
    split = Split(raw, np.zeros(18, int), files=tuple(f"{n:02}.jpg" for n in range(18)))
    numbers = rounds.fold_numbers(split[np.array([*order, 17])])
    assert numbers.tolist() == [n // 6 for n in order] + [0]
