import csv

import pytest

from benchmarks import fit_cost_model
from omniflex_edge.cortexm.cores import COUNTED_CORES, CYCLE_CORES
from omniflex_edge.cortexm.tflm import cost
from omniflex_edge.cortexm.tflm.signatures import SIGNATURES
from omniflex_edge.tflite import read
from tests.tflite.sketch import Sketch, random_attention, random_audio, random_backbone, random_cnn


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


def test_cycles_match_counts_that_they_were_not_fitted_to(shared, graphs):
    for row in table(shared, "cycles"):
        assert cost.cycles(graphs[row["model"]], row["core"]) == pytest.approx(
            int(row["cycles"]), rel=0.04
        ), row


def check_fit(found, stored):
    groups = fit_cost_model.by_kernel(found)
    assert groups.keys() == stored.keys()
    for kernel, group in groups.items():
        lengths = fit_cost_model.fit(group)
        for sample in group:
            assert sample.trips.cost(stored[kernel]) == pytest.approx(
                sample.trips.cost(lengths), rel=0.01
            )


@pytest.mark.parametrize("core", cost.BUILT_CORES)
def test_the_instructions_are_what_the_script_fits(shared, graphs, core):
    found = fit_cost_model.instruction_samples(shared / "tflm", graphs, core)
    check_fit(found, cost.fitted().instructions[core])
    assert all(abs(error) < 0.06 for error in fit_cost_model.left_out_errors(found).values())


@pytest.mark.parametrize("core", CYCLE_CORES)
def test_the_cycles_are_what_the_script_fits(core):
    check_fit(fit_cost_model.cycle_samples(core), cost.fitted().cycles[core])


# Counted under QEMU as firmware_notes/tflm-estimates.md describes, and not used in the fit.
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


@pytest.mark.parametrize(
    ("make", "seed", "cycles", "helium_instructions"),
    [
        (random_backbone, 0, [28_615_677, 10_339_862, 7_330_923, 6_587_647], 2_121_227),
        (random_backbone, 1, [90_320_670, 33_031_252, 21_728_918, 19_583_649], 4_734_043),
        (random_backbone, 2, [20_868_502, 9_997_997, 6_246_638, 5_518_564], 1_297_108),
        (random_audio, 0, [425_732, 216_491, 167_194, 149_636], 69_365),
        (random_audio, 4, [597_236, 371_941, 263_017, 230_053], 91_401),
        (random_audio, 5, [428_332, 219_494, 115_751, 99_131], 26_802),
    ],
)
def test_unseen_backbones_and_models_with_state(make, seed, cycles, helium_instructions):
    model = read.read(make(seed).content())
    assert [cost.cycles(model, core) for core in CYCLE_CORES] == pytest.approx(cycles, rel=0.06)
    assert cost.instructions(model, "cortex-m55") == pytest.approx(helium_instructions, rel=0.06)


def test_every_operator_has_a_flash_size():
    assert SIGNATURES.keys() <= {name for users in cost.fitted().code for name in users.split()}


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
