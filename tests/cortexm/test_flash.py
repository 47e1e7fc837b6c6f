"""The time to read weights from external flash."""

import pytest

from omniflex_edge.backends.c import cost
from omniflex_edge.backends.c.traffic import Reread, rereads
from omniflex_edge.cortexm import baseline, targets
from omniflex_edge.cortexm.budget import BudgetOptions, Cost, make_row
from omniflex_edge.support.errors import InputError
from tests.backends.c import cases

KIB = 1024


def row(part, *again, flash=8 * KIB, mhz=None):
    found = Cost(
        artifact="c",
        engine="c",
        source="emulated",
        ram_bytes=KIB,
        flash_bytes=flash,
        instructions=10**6,
        cycles=10**6,
        rereads=again,
    )
    part = targets.load(part) if isinstance(part, str) else part
    return make_row(found, part, BudgetOptions(mhz=mhz))


def missed_bytes(found):
    """An RP2040 takes 28 clocks of 62.5 MHz for 8 bytes."""
    return [round(ms * 62_500 / 28 * 8) for ms in found.flash_ms]


def test_only_weights_that_outgrow_the_cache_are_read_again():
    assert missed_bytes(row("rp2040", Reread(400 * KIB, 4 * KIB))) == [0, 8 * KIB]
    large = row("rp2040", Reread(640 * KIB, 64 * KIB), flash=64 * KIB)
    assert missed_bytes(large) == [704 * KIB * 3 // 4, 704 * KIB]
    inside = targets.load("rp2040").model_copy(
        update={"external_flash": False, "flash_cache": None}
    )
    assert row(inside).flash_ms is None
    sums = map(sum, zip(row(inside).latency_ms, large.flash_ms, strict=True))
    assert large.latency_ms == pytest.approx(tuple(sums))


def test_a_flash_with_a_clock_of_its_own_does_not_follow_the_cores():
    teensy, pico = (
        [row(part, flash=500 * KIB, mhz=mhz) for mhz in (60, 120)]
        for part in ("imxrt1062", "rp2040")
    )
    assert teensy[0].flash_ms == teensy[1].flash_ms
    assert pico[0].flash_ms[1] == pytest.approx(2 * pico[1].flash_ms[1])
    assert teensy[0].latency_ms[0] == pytest.approx(1000 / 60)  # it can fetch while it computes


def test_a_factor_measured_on_a_small_model_does_not_hide_a_large_ones_reads():
    run = targets.MeasuredFactor(factor=1.1, mhz=125)
    part = targets.load("rp2040").model_copy(update={"measured": run})
    assert row(part).latency_ms[1] == pytest.approx(8 * 1.1 * 1.1)
    large = row(part, flash=1000 * KIB)
    assert large.latency_ms[0] == pytest.approx(8 + large.flash_ms[0])


def test_a_users_part_gives_its_cache_or_gets_a_cautious_one(tmp_path):
    head = 'core = "m33"\nmhz = 100\nram = "256KiB"\nflash = "4MiB"\nexternal_flash = true\n'
    (path := tmp_path / "part.toml").write_text(head)
    assert row(targets.load(path)).flash_ms[1] > 0 and "assumed" in row(targets.load(path)).notes[0]
    path.write_text(head + 'flash_cache = { size = "2KiB", line = 16, clocks = [32, 50] }\n')
    part = targets.load(path)
    assert row(part).flash_ms[1] == pytest.approx(512 * 50 / 50_000)
    targets.save(part, path)
    assert targets.load(path) == part
    path.write_text(head + 'flash_cache = { size = "2KiB", lines = 16, clocks = [32, 50] }\n')
    with pytest.raises(
        InputError, match=r"flash_cache\.lines' is not a key; the keys are size, line"
    ):
        targets.load(path)


def test_a_baseline_from_before_reads_were_counted_still_passes():
    now = row("rp2040", flash=500 * KIB)
    old = baseline.BaselineRow(**now.model_dump() | {"flash_ms": None, "latency_ms": (8, 12.4)})
    assert now.latency_ms[1] > 30 and not any(c.reason for c in baseline.changes(now, old, 2))


def test_a_convolution_reads_its_weights_again_for_every_four_positions():
    spec = cases.spec_of("omnivig", (8, 8, 1), "64x1s1,128x3s1")
    layout = cost.layout_of(spec.folded_graph, "portable")
    weights = 9 * 64 * 128
    far = sum(size for size, distance in rereads(cost.constants_of(layout)) if distance > weights)
    assert far == pytest.approx((64 // 4 - 1) * weights, rel=0.03)
