import time

import pytest

from omniflex_edge.search.clock import Clock


@pytest.mark.parametrize(("seconds", "left"), [(100, 800), (300, 600), (5000, 600)])
def test_a_teachers_long_pass_leaves_time_to_train(seconds, left):
    clock = Clock(900, time.monotonic() - seconds, test_images=0, setup_seconds=0)
    clock.teacher_took(seconds)
    assert clock.deadline(1) - clock.elapsed == pytest.approx(left, abs=20)
