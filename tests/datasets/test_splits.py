import numpy as np
import pytest

from omniflex_edge.datasets import Dataset, Preprocessing, Split, with_validation
from omniflex_edge.support.errors import InputError


def dataset(values, labels):
    split = Split(np.array(values, np.uint8).reshape(-1, 1, 1, 1), np.array(labels), 16)
    return Dataset("mine", split, split, ("a", "b", "c"), Preprocessing.for_shape((1, 1, 1)))


def test_a_tenth_of_each_class_is_held_out():
    whole = dataset(range(123), [0] * 100 + [1] * 20 + [2] * 3)
    split = with_validation(whole)
    assert np.bincount(split.validation.labels).tolist() == [10, 2, 1]
    assert split.test is whole.test and split.validation.full_scale == 16
    assert split.digest == with_validation(whole).digest != whole.digest


@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_lost_and_no_image_is_on_both_sides(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 40, 100)
    split = with_validation(dataset(values, random.integers(0, 3, 100)))
    train, validation = split.train.raw.ravel().tolist(), split.validation.raw.ravel().tolist()
    assert validation and not set(train) & set(validation)
    assert sorted(train + validation) == sorted(values)


def test_a_class_keeps_its_only_image():
    assert with_validation(dataset([1, 2, 3], [0, 0, 1])).train.labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="too small"):
        with_validation(dataset([1, 1, 2], [0, 0, 1]))
