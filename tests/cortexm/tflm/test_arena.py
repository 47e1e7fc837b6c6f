import csv

import pytest

from omniflex_edge.cortexm.tflm import arena
from omniflex_edge.tflite import read
from tests.tflite.sketch import Sketch, random_attention, random_cnn, random_rare


def test_arena_is_just_above_every_emulated_figure(shared):
    for row in csv.DictReader((shared / "tflm/totals.csv").read_text().splitlines()):
        model = read.load(shared / f"tflm/models/{row['model']}.tflite")
        # The table has what stays in use. This model needs more than that while it allocates.
        needed = int(row["arena_bytes"]) + 444 * (row["model"] == "mlperf-ad")
        assert needed <= arena.arena_bytes(model, row["core"]) <= needed + 256, row


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("make", [random_cnn, random_attention])
def test_host_arena_is_enough_for_tflite_micro_and_no_more(make, dtype):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    for seed in range(8):
        content = make(seed, dtype).content()
        size = arena.arena_bytes(read.read(content), "host")
        runtime.Interpreter.from_bytes(content, arena_size=size)
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(content, arena_size=size - 256)


def test_host_arena_is_enough_for_rare_operators():
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    for seed in range(12):
        content = random_rare(seed).content()
        size = arena.arena_bytes(read.read(content), "host")
        runtime.Interpreter.from_bytes(content, arena_size=size)
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(content, arena_size=size - 512)


def test_a_skip_connection_stays_live():
    sketch = Sketch()
    x = sketch.input(1, 100)
    sketch.binary("ADD", x, sketch.dense(sketch.dense(x, 30), 100))
    assert arena.live_bytes(read.read(sketch.content())) == [130, 230, 300]


def test_a_transposed_copy_is_kept_for_good():
    def size(adj_y):
        sketch = Sketch()
        sketch.matmul(sketch.input(1, 64, 64), sketch.input(1, 64, 64), adj_y=adj_y)
        return arena.arena_bytes(read.read(sketch.content()), "cortex-m4")

    assert size(adj_y=False) - size(adj_y=True) == 64 * 64 + 32
