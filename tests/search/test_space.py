import numpy as np
import pytest

from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.search import space
from omniflex_edge.search.board import Board


def board(part="nrf52840", mhz=None, **limits):
    return Board(targets.load(part), BudgetOptions(mhz=mhz), gates.Gates(**limits))


def test_the_candidates_vary_in_everything_and_use_the_budget():
    part = board(max_latency_ms=100)
    found = space.explore((28, 28, 1), 10, part, 16, 1)
    specs = found.candidates
    assert len(set(specs)) == 16
    assert {spec.model for spec in specs} == {"omnivig", "flexivit", "hybrid"}
    assert {spec.heads for spec in specs if spec.has_attention} == {1, 2, 4}
    assert {spec.position for spec in specs} == {True, False}
    assert len({tuple(conv.stride for conv in spec.stem) for spec in specs}) >= 6
    slow_ends = [part.estimate(spec).latency_ms[1] for spec in specs]
    assert min(slow_ends) < 25 and np.median(slow_ends) > 80 and max(slow_ends) <= 100
    assert 0 < found.pruned < found.costed
    assert [spec.has_attention for spec in specs[:2]] == [False, True]


@pytest.mark.parametrize("seed", range(12))
def test_any_picture_and_limits_give_models_that_fit_or_the_closest_miss(seed):
    rng = np.random.default_rng(seed)
    height, width = (int(side) for side in rng.choice([1, 3, 8, 17, 48, 96, 200, 512], 2))
    ram, flash = int(2 ** rng.uniform(12, 19)), int(2 ** rng.uniform(13, 20))
    latency = 10 ** rng.uniform(0, 3)
    name = rng.choice(["rp2040", "nrf52840", "stm32h743", "apollo510"])
    part = board(name, max_ram=ram, max_flash=flash, max_latency_ms=latency)
    found = space.explore((height, width, int(rng.choice([1, 3]))), 7, part, 6, 1)
    assert found.candidates or found.closest.reasons
    for cost in map(part.estimate, found.candidates):
        assert cost.ram_bytes <= min(ram, part.target.ram_bytes)
        assert cost.flash_bytes <= flash and cost.latency_ms[1] <= latency


def test_a_limit_that_just_admits_the_closest_model_finds_it():
    closest = space.explore((32, 32, 3), 10, board(max_latency_ms=0.01), 16, 1).closest
    assert "latency" in closest.reasons[0]
    roomier = board(max_latency_ms=closest.cost.latency_ms[1])
    assert closest.spec in space.explore((32, 32, 3), 10, roomier, 16, 1).candidates


def test_a_slower_clock_gives_smaller_models_and_no_limit_stops_at_what_can_be_trained():
    def macs(part):
        return space.explore((28, 28, 1), 10, part, 1, 1).candidates[0].folded_macs.total

    assert macs(board(mhz=16, max_latency_ms=100)) < macs(board(max_latency_ms=100)) / 3
    assert space.AFFORDABLE_MACS / 2 < macs(board("stm32h743")) <= space.AFFORDABLE_MACS
