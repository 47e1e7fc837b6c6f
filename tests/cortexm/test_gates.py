import json

import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.baseline import Baseline
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Cost, make_row
from omniflex_edge.cortexm.gates import Gates, apply
from omniflex_edge.support.errors import InputError


def row(artifact="a/model.tflite", target="nrf52840", options=None, **changes):
    figures = {"ram_bytes": 10_000, "flash_bytes": 50_000, "instructions": 5_000_000}
    figures |= {"cycles": 6_400_000} | changes
    cost = Cost(artifact=artifact, engine="tflm", source="estimated", **figures)
    return make_row(cost, targets.load(target), options)


def reasons(rows, old=None, **limits):
    gates = Gates(
        baseline=old and Baseline(rows=[r.model_dump(exclude_unset=True) for r in old]), **limits
    )
    return [failure.reason for failure in apply(BudgetReport(rows=rows), gates).failures]


def test_limits_pass_when_met_and_say_by_how_much_when_not():
    assert not reasons([row()], max_ram=10_000, max_flash=50_000, max_latency_ms=155.001)
    ram, flash, latency = reasons([row()], max_ram=9_999, max_flash=0, max_latency_ms=150)
    assert ram.endswith("by 1 B")
    assert flash.endswith("by 48.8 KiB")
    assert latency == "latency is up to 155 ms, over the limit of 150 ms by 5 ms"


def test_unknown_never_passes():
    unknown = row(ram_bytes=None, flash_bytes=None, instructions=None, cycles=None)
    assert not reasons([unknown])
    found = reasons([unknown], max_ram=2**40, max_flash=2**40, max_latency_ms=1e9, must_fit=True)
    found += reasons([unknown], [row()]) + reasons([row()], [unknown])
    assert len(found) == 11
    assert all("unknown" in reason for reason in found)


def test_growth_fails_only_past_the_tolerance():
    assert not reasons([row(ram_bytes=10_200, flash_bytes=1)], [row()])
    (grew,) = reasons([row(ram_bytes=10_500)], [row()])
    assert grew.startswith("RAM grew by 500 B (5.0%)")
    assert not reasons([row(ram_bytes=10_500)], [row()], tolerance_percent=5)
    (grew,) = reasons([row(cycles=7_040_000)], [row()])
    assert grew.startswith("cycles grew by 640 k (10.0%)")
    with pytest.raises(InputError):
        Gates(tolerance_percent=float("nan"))


def test_a_row_that_fails_a_gate_says_so():
    def verdict(found, **limits):
        return apply(BudgetReport(rows=[found]), Gates(**limits)).rows[0].verdict

    assert verdict(row(), max_ram=10_000) == "fits"
    assert verdict(row(), max_ram=1, max_latency_ms=1) == "fails --max-ram, --max-latency"
    assert verdict(row(ram_bytes=2**18 + 1), max_ram=1) == "RAM over by 1 B; fails --max-ram"


def test_a_slower_clock_fails_unless_the_model_makes_up_for_it():
    slow = BudgetOptions(mhz=32)
    (reason,) = reasons([row(options=slow)], [row()])
    assert reason.startswith("the clock fell from 64 to 32 MHz, and latency grew by 155 ms")
    assert not reasons([row(options=slow, cycles=3_200_000)], [row()])
    assert not reasons([row()], [row(options=slow)])


def test_a_baseline_from_before_cycles_were_counted_still_serves(tmp_path):
    rows = [row(), row(target="nrf5340", options=BudgetOptions(mhz=128))]
    stored = [
        each.model_dump(exclude={"cycles", "max_mhz"}) | {"latency_ms": (1, 2)} for each in rows
    ]
    (tmp_path / "old.json").write_text(json.dumps({"format_version": 1, "rows": stored}))
    old = Baseline.load(tmp_path / "old.json").rows
    assert not reasons([row(), row(target="nrf5340")], old, tolerance_percent=0)
    assert "clock fell" in reasons([row(options=BudgetOptions(mhz=32))], old)[0]
    assert "instructions grew" in reasons([row(instructions=6_000_000)], old)[0]


def test_a_baseline_at_a_former_default_clock_fails_only_for_real_changes():
    def apollo(mhz=None, **changes):
        return row(target="apollo510", options=BudgetOptions(mhz=mhz), **changes)

    old = [apollo(250).model_copy(update={"max_mhz": None})]
    assert not reasons([apollo()], old, tolerance_percent=0)
    assert not reasons([apollo(250)], old, tolerance_percent=0)
    assert "instructions grew" in reasons([apollo(instructions=6_000_000)], old)[0]
    assert "fell from 96 to 48" in reasons([apollo(48)], old)[0]
    assert "fell from 250 to 96" in reasons([apollo()], [apollo(250)])[0]


def test_rows_find_their_baseline_when_paths_differ():
    assert not reasons([row("new.tflite")], [row("old.tflite")])
    nested = [row("/ci/model.tflite"), row("/ci/big/model.tflite", ram_bytes=90_000)]
    assert not reasons([row("model.tflite"), row("big/model.tflite", ram_bytes=90_000)], nested)
    old = [row(r"C:\ci\big\model.tflite", ram_bytes=90_000), row(r"C:\ci\small\model.tflite")]
    assert not reasons(
        [row("out/small/model.tflite"), row("big/model.tflite", ram_bytes=90_000)], old
    )
    assert "RAM grew" in reasons([row("out/small/model.tflite", ram_bytes=90_000)], old)[0]


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ([row(target="rp2040")], [row()]),
        ([row("c/model.tflite")], [row(), row("b/model.tflite")]),
        ([row(), row("b/model.tflite")], [row()]),
    ],
)
def test_a_row_without_a_clear_baseline_fails(new, old):
    (reason,) = reasons(new, old)
    assert "no row" in reason
