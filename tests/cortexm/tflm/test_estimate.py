import subprocess
import sys
from itertools import product

import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetReport
from omniflex_edge.cortexm.cores import CYCLE_CORES
from omniflex_edge.cortexm.tflm import estimate
from omniflex_edge.tflite import read
from tests.tflite.sketch import (
    Sketch,
    random_attention,
    random_audio,
    random_cnn,
    random_rare,
    rare_step,
)


def budget(sketch):
    report = estimate.budget(read.read(sketch.content()), "m.tflite", [targets.load("nrf52840")])
    return report.rows[0], {problem.kind: problem for problem in report.models[0].problems}


def followed_by(name):
    sketch = Sketch()
    sketch.unary(name, sketch.dense(sketch.input(1, 8), 8))
    return sketch


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        *product([random_cnn, random_attention, random_audio], ["int8", "int16"]),
        (random_rare, "int8"),
    ],
)
def test_ordinary_models_get_full_budgets(make, dtype, tmp_path):
    parts = targets.builtin()
    for seed in range(6):
        report = estimate.budget(read.read(make(seed, dtype).content()), "m.tflite", parts)
        (model,) = report.models
        assert not model.problems
        for row in report.rows:
            assert row.ram_bytes > row.arena_bytes > model.peak_live_bytes
            assert row.flash_bytes > model.file_bytes
            assert (row.cycles is not None) == (row.core in CYCLE_CORES)
            assert 0 < row.latency_ms[0] < row.latency_ms[1]
    report.save(tmp_path / "budget.json")
    assert BudgetReport.load(tmp_path / "budget.json") == report


@pytest.mark.parametrize("name", ["GELU", "EXP", "CUSTOM:FlexErf"])
def test_an_operator_that_tflite_micro_lacks_is_named(name):
    row, problems = budget(followed_by(name))
    assert name.removeprefix("CUSTOM:") in problems["unsupported"].message
    assert problems["unsupported"].operators == (1,)
    assert (row.fits, row.ram_bytes, row.latency_ms) == (False, None, None)


def test_an_operator_without_a_cost_is_not_free():
    row, problems = budget(followed_by("ZEROS_LIKE"))
    assert "int8 ZEROS_LIKE" in problems["no-cost"].message
    assert (row.fits, row.instructions, row.latency_ms) == (True, None, None)


def test_a_custom_operator_leaves_the_fit_unknown():
    row, problems = budget(followed_by("CUSTOM:Mine"))
    assert "Mine" in problems["custom"].message
    assert (row.fits, row.ram_bytes, row.flash_bytes) == (None, None, None)


def test_a_loop_has_a_size_but_no_time_or_macs():
    sketch = Sketch()
    sketch.branch("WHILE", sketch.input(1, 8), lambda inner, x: inner.dense(x, 8))
    report = estimate.budget(read.read(sketch.content()), "m.tflite", [targets.load("nrf52840")])
    assert (report.rows[0].fits, report.rows[0].cycles, report.models[0].macs) == (True, None, None)


@pytest.mark.parametrize("called", [0, 1])
def test_a_subgraph_that_is_not_called_once_leaves_the_fit_unknown(called):
    sketch = Sketch()
    sketch.branch("IF", sketch.input(1, 8), lambda inner, x: inner.dense(x, 8))
    sketch.operators[0].builtinOptions.elseSubgraphIndex = called
    row, problems = budget(sketch)
    assert "subgraph" in problems["no-memory"].message
    assert row.fits is None


def test_a_custom_operator_in_a_subgraph_leaves_the_fit_unknown():
    sketch = Sketch()
    sketch.branch("IF", sketch.input(1, 8), lambda inner, x: inner.unary("CUSTOM:Mine", x))
    row, _ = budget(sketch)
    assert (row.fits, row.ram_bytes, row.flash_bytes) == (None, None, None)


@pytest.mark.parametrize(("steps", "warned"), [(1, True), (2, False)])
def test_a_streaming_lstm_is_warned_of(steps, warned):
    sketch = Sketch()
    sketch.lstm(sketch.input(1, steps, 8), 4)
    assert ("wrong-output" in budget(sketch)[1]) == warned


def test_a_float_model_is_named_and_has_no_latency():
    row, problems = budget(random_cnn(0, "float32"))
    assert problems["float"].message in row.notes
    assert row.latency_ms is None


@pytest.mark.parametrize(("signature", "fits"), [([-1, 1, 8], True), ([1, -1, 8], None)])
def test_dynamic_shapes_are_named(signature, fits):
    sketch = Sketch()
    sketch.dense(sketch.input(1, 1, 8), 4)
    sketch.tensors[0].shapeSignature = signature
    row, problems = budget(sketch)
    assert "dynamic" in problems
    assert row.fits is fits
    assert (row.latency_ms is None) == (fits is None)


@pytest.mark.parametrize(
    ("length", "output", "faulty"),
    [(511, "int8", False), (512, "int8", True), (512, "int16", False)],
)
def test_the_softmax_fault_on_long_rows(length, output, faulty):
    sketch = Sketch()
    sketch.softmax(sketch.input(2, length), output)
    assert ("wrong-output" in budget(sketch)[1]) == faulty


def test_what_cmsis_nn_cannot_do_in_int16():
    for options, kind in (
        ({"per_channel": True}, "unsupported"),
        ({"bias": "int32"}, "wrong-output"),
    ):
        sketch = Sketch("int16")
        sketch.dense(sketch.input(1, 8), 4, **options)
        assert list(budget(sketch)[1]) == [kind]


@pytest.mark.parametrize("layer", [Sketch.depthwise, lambda sketch, x: sketch.upsample(x, 4)])
def test_kernels_that_need_their_bias(layer):
    sketch = Sketch("int16")
    layer(sketch, sketch.input(1, 4, 4, 2))
    assert budget(sketch)[0].fits
    sketch.operators[0].inputs[-1] = -1
    assert "bias" in budget(sketch)[1]["unsupported"].message


def test_a_dilated_layer_with_a_dynamic_batch_does_not_run():
    sketch = Sketch()
    rare_step(sketch, "SPACE_TO_BATCH_ND", sketch.input(1, 4, 4, 2))
    assert budget(sketch)[0].fits
    blocks = sketch.tensors[sketch.operators[0].outputs[0]]
    blocks.shape, blocks.shapeSignature = [1, 2, 2, 2], [-1, 2, 2, 2]
    assert "fixed batch size" in budget(sketch)[1]["unsupported"].message


def test_an_int8_only_kernel_is_named():
    sketch = Sketch("int16")
    sketch.unary("ELU", sketch.input(1, 8))
    assert "ELU on int16" in budget(sketch)[1]["unsupported"].message


def test_helium_rows_say_when_the_compiler_matters():
    parts = [targets.load("apollo510"), targets.load("stm32f411")]
    for dtype, expected in (("int8", [True, False]), ("int16", [False, False])):
        sketch = Sketch(dtype)
        sketch.softmax(sketch.input(16, 64))
        rows = estimate.budget(read.read(sketch.content()), "m.tflite", parts).rows
        assert ["clang" in " ".join(row.notes) for row in rows] == expected


def test_tensorflow_is_not_imported():
    code = f"import sys, {estimate.__name__}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
