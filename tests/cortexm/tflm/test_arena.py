import csv

import pytest

from omniflex_edge.cortexm.tflm import arena
from omniflex_edge.tflite import read
from tests.tflite.sketch import (
    Sketch,
    random_attention,
    random_audio,
    random_backbone,
    random_cnn,
    random_rare,
)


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


def looped(name):
    sketch = Sketch()
    x = sketch.conv(sketch.input(1, 12, 12, 3), 8)
    sketch.conv(sketch.branch(name, x, lambda inner, y: inner.conv(inner.conv(y, 40), 8)), 4)
    return sketch


def upsampled(dtype):
    sketch = Sketch(dtype)
    sketch.upsample(sketch.input(1, 6, 5, 8), 4)
    return sketch


# The least arena in which CMSIS-NN's build allocates, found by bisection on an emulated M4.
@pytest.mark.parametrize(
    ("make", "arguments", "least"),
    [
        (random_audio, [0, "int8"], 6_352),
        (random_audio, [3, "int16"], 3_440),
        (random_audio, [0, "float32"], 5_552),
        (random_audio, [4, "int8"], 20_912),
        (random_audio, [10, "int8"], 4_752),
        (random_audio, [1, "float32"], 7_984),
        (random_audio, [5, "int8"], 6_944),
        (random_audio, [1, "int16"], 4_208),
        (random_backbone, [0], 30_608),
        (random_backbone, [1], 103_344),
        (random_backbone, [2], 18_320),
        (looped, ["IF"], 12_912),
        (looped, ["WHILE"], 12_208),
        (upsampled, ["int16"], 5_776),
        (upsampled, ["float32"], 3_328),
    ],
)
def test_state_subgraphs_and_backbones(make, arguments, least):
    content = make(*arguments).content()
    model = read.read(content)
    assert least <= arena.arena_bytes(model, "cortex-m4") <= least + 600
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    runtime.Interpreter.from_bytes(content, arena_size=arena.arena_bytes(model, "host")).invoke()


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
