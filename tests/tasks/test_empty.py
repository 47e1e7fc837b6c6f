import numpy as np
import pytest

from omniflex_edge.tasks.classify import empty


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 5, 3), (4, 4, 6)])
def test_training_frames_run_from_black_to_white(shape):
    found = empty.for_training(300, shape, np.random.default_rng(0))
    assert (found.shape, found.dtype) == ((300, *shape), np.float32)
    assert found.max((1, 2, 3)).min() == 0 and found.min((1, 2, 3)).max() == 1


def test_each_kind_is_measured_apart():
    def sure_of_the_dark(images):
        dark = (images.mean((1, 2, 3)) < 0.1)[:, None]
        return np.where(dark, [0.05, 0.95], [0.6, 0.4])

    rows = empty.measure(sure_of_the_dark, (16, 16, 3), 0.8)
    assert [(row.kind, row.answered, row.highest_class) for row in rows] == [
        ("blank", 1, 1),
        ("dark", 12, 1),
        ("noisy", 0, 0),
    ]
    assert "13 of 36" in empty.summary(rows) and "0.95" in empty.summary(rows)
    assert empty.summary(empty.measure(sure_of_the_dark, (16, 16, 3), 0.96)).startswith("All 36")
