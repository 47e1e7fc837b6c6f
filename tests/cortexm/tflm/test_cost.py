import csv

import pytest

from benchmarks import fit_cost_model
from omniflex_edge.cortexm.cores import COUNTED_CORES, ISA
from omniflex_edge.cortexm.tflm import cost
from omniflex_edge.tflite import read
from tests.tflite.sketch import Sketch, random_attention, random_cnn


@pytest.fixture(scope="module")
def graphs(shared):
    return {path.stem: read.load(path) for path in (shared / "tflm/models").glob("*.tflite")}


def table(shared, name):
    return list(csv.DictReader((shared / f"tflm/{name}.csv").read_text().splitlines()))


def test_instructions_and_flash_match_the_emulator(shared, graphs):
    for row in table(shared, "totals"):
        model, core = graphs[row["model"]], row["core"]
        assert cost.instructions(model, core) == pytest.approx(
            int(row["instructions"]), rel=0.06
        ), row
        if row["flash_bytes"]:
            assert cost.flash_bytes(model, core) == pytest.approx(
                int(row["flash_bytes"]), rel=0.05
            ), row


@pytest.mark.parametrize("core", COUNTED_CORES)
def test_the_coefficients_are_what_the_script_fits(shared, graphs, core):
    found = fit_cost_model.samples(shared / "tflm", graphs, core)
    groups, stored = fit_cost_model.by_kernel(found), cost.fitted().loops[ISA[core]]
    assert groups.keys() == stored.keys()
    for kernel, group in groups.items():
        lengths = fit_cost_model.fit(group)
        for sample in group:
            assert sample.trips.instructions(stored[kernel]) == pytest.approx(
                sample.trips.instructions(lengths), rel=0.01
            )
    assert max(map(abs, fit_cost_model.left_out_errors(found).values())) < 0.06


# Counted under QEMU as firmware_notes/budgets.md describes, and not used in the fit.
@pytest.mark.parametrize(
    ("make", "seed", "dtype", "counts"),
    [
        (random_cnn, 100, "int8", [16_789_158, 6_070_147, 2_243_696]),
        (random_cnn, 101, "int8", [1_561_758, 580_013, 302_692]),
        (random_cnn, 102, "int8", [5_748_348, 2_052_459, 698_588]),
        (random_cnn, 103, "int16", [1_372_992, 620_820, 516_370]),
        (random_attention, 100, "int8", [16_252_800, 4_801_218, 4_600_425]),
        (random_attention, 101, "int8", [1_650_904, 615_666, 346_283]),
        (random_attention, 102, "int16", [1_272_038, 253_280, 203_058]),
    ],
)
def test_unseen_models(make, seed, dtype, counts):
    model = read.read(make(seed, dtype).content())
    assert [cost.instructions(model, core) for core in COUNTED_CORES] == pytest.approx(
        counts, rel=0.08
    )


def test_an_operator_in_two_types_needs_the_general_registration():
    sketch = Sketch()
    x = sketch.dense(sketch.input(1, 8), 8)
    sketch.softmax(x, "int16")
    narrow = read.read(sketch.content())
    sketch.softmax(x)
    general = read.read(sketch.content())
    assert list(cost.registrations(narrow).values()) == [
        "FULLY_CONNECTED_INT8",
        "SOFTMAX_INT8_INT16",
    ]
    assert cost.registrations(general)["SOFTMAX"] == "SOFTMAX"
    assert cost.flash_bytes(general, "cortex-m4") > cost.flash_bytes(narrow, "cortex-m4") + 500
