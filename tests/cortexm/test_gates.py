import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport, Cost, make_row
from omniflex_edge.cortexm.gates import Gates, check
from omniflex_edge.support.errors import InputError


def row(artifact="a/model.tflite", target="nrf52840", options=None, **changes):
    figures = {"ram_bytes": 10_000, "flash_bytes": 50_000, "instructions": 6_400_000} | changes
    cost = Cost(artifact=artifact, engine="tflm", source="estimated", **figures)
    return make_row(cost, targets.load(target), options)


def reasons(rows, old=None, **limits):
    baseline = old and BudgetReport(rows=old)
    return [failure.reason for failure in check(rows, Gates(baseline=baseline, **limits))]


def test_limits_pass_when_met_and_say_by_how_much_when_not():
    assert not reasons([row()], max_ram=10_000, max_flash=50_000, max_latency_ms=190.001)
    ram, flash, latency = reasons([row()], max_ram=9_999, max_flash=0, max_latency_ms=150)
    assert ram.endswith("by 1 B")
    assert flash.endswith("by 48.8 KiB")
    assert latency == "latency is up to 190 ms, over the limit of 150 ms by 40 ms"


def test_unknown_never_passes():
    unknown = row(ram_bytes=None, flash_bytes=None, instructions=None)
    assert not reasons([unknown])
    found = reasons([unknown], max_ram=2**40, max_flash=2**40, max_latency_ms=1e9, must_fit=True)
    found += reasons([unknown], [row()]) + reasons([row()], [unknown])
    assert len(found) == 10
    assert all("unknown" in reason for reason in found)


def test_growth_fails_only_past_the_tolerance():
    assert not reasons([row(ram_bytes=10_200, flash_bytes=1)], [row()])
    (grew,) = reasons([row(ram_bytes=10_500)], [row()])
    assert grew.startswith("RAM grew by 500 B (5.0%)")
    assert not reasons([row(ram_bytes=10_500)], [row()], tolerance_percent=5)
    assert not reasons([row(options=BudgetOptions(mhz=16))], [row()])
    with pytest.raises(InputError):
        Gates(tolerance_percent=float("nan"))


def test_rows_find_their_baseline_when_paths_differ():
    assert not reasons([row("new.tflite")], [row("old.tflite")])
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
