import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Cost, make_row
from omniflex_edge.support.errors import InputError

KIB = 1024


def row(target="nrf52840", options=None, **changes):
    figures = {"ram_bytes": 200 * KIB, "flash_bytes": 100 * KIB, "instructions": 6_400_000}
    cost = Cost(artifact="c", engine="c", source="emulated", **figures | changes)
    return make_row(cost, targets.load(target), options)


def test_reserved_memory_counts_to_the_byte():
    assert row(options=BudgetOptions(reserve_ram=56 * KIB)).fits
    tight = row(options=BudgetOptions(reserve_ram=56 * KIB + 1, reserve_flash=925 * KIB))
    assert (tight.fits, tight.verdict) == (False, "RAM over by 1 B, flash over by 1.0 KiB")


def test_latency_follows_the_clock():
    assert row().latency_ms == pytest.approx((115, 190))
    fast = row(options=BudgetOptions(mhz=128))
    assert fast.latency_ms == pytest.approx((57.5, 95))
    assert "above the 64 MHz" in fast.notes[0]


def test_unknown_is_never_a_fit():
    unknown = row(ram_bytes=None, instructions=None)
    assert (unknown.fits, unknown.latency_ms) == (None, None)
    assert (unknown.sources.ram, unknown.sources.flash) == ("unknown", "emulated")
    assert row(ram_bytes=None, flash_bytes=2**21).fits is False


def test_a_range_without_board_figures_says_so():
    pico = row("rp2040")
    assert not pico.board_backed
    assert "no board figure" in pico.notes[0]
    assert "external flash" in pico.notes[1]
    assert row().board_backed
    assert not row().notes


@pytest.mark.parametrize("options", [{"mhz": 0}, {"mhz": float("nan")}, {"reserve_ram": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError):
        BudgetOptions(**options)


def test_a_report_survives_saving(tmp_path):
    report = BudgetReport(rows=(row(stages={"stem": 7}), row(instructions=None)))
    report.save(tmp_path / "budget.json")
    assert BudgetReport.load(tmp_path / "budget.json") == report
