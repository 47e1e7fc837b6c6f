import numpy as np
import pytest

from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.search import pretrained
from omniflex_edge.search.board import Board


@pytest.fixture(autouse=True)
def keras_home(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def downloaded(keras_home):
    """Choosing cuts reads no weights."""
    (keras_home / "models").mkdir()
    (keras_home / "models/mobilenet_2_5_128_tf_no_top.h5").touch()


def stock(choice=None, side=96, latency=100):
    split = Split(np.zeros((2, side, side, 3), np.uint8), np.arange(2))
    data = Dataset("made", split, split, ("a", "b"), Preprocessing.for_shape((side, side, 3)))
    board = Board(targets.load("stm32f446"), BudgetOptions(), gates.Gates(max_latency_ms=latency))
    return pretrained.collect(choice, data, board, 0.2), board


def test_the_deepest_cut_that_fits_comes_first_and_every_head_is_tried(downloaded):
    cache, board = stock()
    slow_ends = [board.estimate(spec).latency_ms[1] for spec in cache.candidates]
    assert slow_ends[0] > 80 and max(slow_ends) <= 100
    assert {spec.model for spec in cache.candidates} == {"omnivig", "hybrid", "flexivit"}
    assert len({spec.backbone.cut for spec in cache.candidates}) >= 3


def test_the_user_can_fix_the_cut_or_leave_backbones_out(downloaded):
    assert {spec.backbone.cut for spec in stock("mobilenet-v1-0.25:3")[0].candidates} == {"3"}
    assert not stock("none")[0].candidates and not stock(side=28)[0].candidates


def test_offline_the_search_says_so_and_goes_on(keras_home):
    cache, _ = stock()
    assert not cache.candidates and str(keras_home) in cache.notes[0]


def test_nothing_is_downloaded_if_no_cut_fits():
    assert stock(latency=1)[0].notes == ["No useful cut of mobilenet-v1-0.25 fits these limits."]
