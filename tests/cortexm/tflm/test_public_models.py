"""Other people's models, against TFLite Micro with CMSIS-NN on an emulated Cortex-M4."""

import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.tflm import estimate
from omniflex_edge.tflite import read


def budget(shared, name):
    model = read.load(shared / f"cases/{name}.tflite")
    return estimate.budget(model, name, [targets.load("nrf52840")])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("split_concat", "CONCATENATION on uint8"), ("bilinear16", "RESIZE_BILINEAR on int16")],
)
def test_models_that_do_not_run(shared, name, cause):
    (row,) = budget(shared, name).rows
    assert (row.fits, row.verdict) == (False, "does not run")
    assert f"TFLite Micro cannot run {cause}" in row.notes


@pytest.mark.parametrize(
    ("name", "macs", "arena", "cycles"),
    [
        ("lstm_int8", 113_120, 4_052, 731_225),
        ("dtln", 361_088, 14_356, 950_701),
        ("keyword", 21_056, 13_332, 182_891),
        ("keyword8", 21_056, 8_212, 155_111),
        ("seanet_transpose_conv", 245_760, 24_692, 16_773_172),
        ("nabu_v2", 24_096, 19_540, 262_732),
        ("person_detect", 7_157_888, 82_308, 27_271_752),
    ],
)
def test_models_that_run(shared, name, macs, arena, cycles):
    report = budget(shared, name)
    (row,), (model,) = report.rows, report.models
    assert row.fits
    assert model.macs == macs
    assert arena <= row.arena_bytes <= 1.15 * arena + 2048
    assert row.cycles == pytest.approx(cycles, rel=0.05)
