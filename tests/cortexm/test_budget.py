import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Cost, make_row
from omniflex_edge.cortexm.cores import CYCLE_CORES
from omniflex_edge.support.errors import InputError

KIB = 1024


def row(target="nrf52840", options=None, **changes):
    figures = {"ram_bytes": 200 * KIB, "flash_bytes": 100 * KIB, "instructions": 5_000_000}
    figures |= {"cycles": 6_400_000, "engine": "c"}
    cost = Cost(artifact="c", source="emulated", **figures | changes)
    return make_row(cost, targets.load(target) if isinstance(target, str) else target, options)


def test_reserved_memory_counts_to_the_byte():
    assert row(options=BudgetOptions(reserve_ram=56 * KIB)).fits
    tight = row(options=BudgetOptions(reserve_ram=56 * KIB + 1, reserve_flash=925 * KIB))
    assert (tight.fits, tight.verdict) == (False, "RAM over by 1 B, flash over by 1.0 KiB")


def test_latency_follows_the_clock():
    assert row().latency_ms == pytest.approx((100, 155))
    fast = row(options=BudgetOptions(mhz=128))
    assert fast.latency_ms == pytest.approx((50, 77.5))
    assert "above the 64 MHz" in fast.notes[0]


def multiples(found):
    return [ms * found.mhz * 1000 / found.cycles for ms in found.latency_ms]


@pytest.mark.parametrize("engine", ["c", "tflm"])
def test_no_range_starts_below_the_count_and_the_best_known_part_has_a_narrow_one(engine):
    for part in targets.builtin():
        assert part.core not in CYCLE_CORES or multiples(row(part, engine=engine))[0] > 0.9999
    low, high = multiples(row("stm32l4r5", engine=engine))
    assert 1.4 <= high <= 1.5 * low


@pytest.mark.parametrize(
    ("part", "clocks"),
    {
        "apollo510": (96, 250),
        "nrf5340": (64, 128),
        "rp2040": (125, 200),
        "stm32h743": (400, 480),
        "stm32n657": (600, 800),
    }.items(),
)
def test_a_clock_that_firmware_must_raise_is_not_assumed(part, clocks):
    found = row(part)
    assert (found.mhz, found.max_mhz) == clocks and f"up to {clocks[1]}" in found.notes[-1]
    assert row(part, BudgetOptions(mhz=clocks[1])).notes == found.notes[:-1]


def test_a_measured_factor_replaces_the_range_of_the_c_library_alone():
    def board(factor, source="measured"):
        run = targets.MeasuredFactor(factor=factor, mhz=125, source=source)
        return targets.load("nrf52840").model_copy(update={"measured": run, "mhz": 125})

    assert multiples(row(board(2.0))) == pytest.approx([1.8, 2.2])
    assert multiples(row(board(0.7))) == pytest.approx([1.0, 1.1])
    assert multiples(row(board(2.0), engine="tflm")) == pytest.approx([1.0, 1.55])
    assert row(board(2.0)).board_backed and not row(board(2.0, "emulated")).board_backed
    assert "emulator" in row(board(2.0, "emulated")).notes[0]
    assert "may differ" in row(board(2.0), BudgetOptions(mhz=48)).notes[1]


def test_unknown_is_never_a_fit():
    unknown = row(ram_bytes=None, instructions=None, cycles=None)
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


@pytest.mark.parametrize(("line", "count"), [("", 5_000_000), ('per = "cycle"', 6_400_000)])
def test_an_m7s_factor_is_per_instruction_unless_its_file_says_otherwise(tmp_path, line, count):
    head = 'core = "m7"\nmhz = 100\nram = "1MiB"\nflash = "1MiB"\n'
    (tmp_path / "part.toml").write_text(f"{head}[measured]\nfactor = 2\nmhz = 100\n{line}")
    slow = row(targets.load(tmp_path / "part.toml")).latency_ms[1]
    assert slow == pytest.approx(2.2 * count / 100_000)


@pytest.mark.parametrize("options", [{"mhz": 0}, {"mhz": float("nan")}, {"reserve_ram": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError):
        BudgetOptions(**options)


def test_a_report_survives_saving(tmp_path):
    report = BudgetReport(rows=(row(stages={"stem": 7}), row(instructions=None)))
    report.save(tmp_path / "budget.json")
    assert BudgetReport.load(tmp_path / "budget.json") == report
