"""Random ONNX files, which between them hold every operator, through every back end."""

import dataclasses
import subprocess
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from omniflex_edge import InputError
from omniflex_edge.backends.c.ops import KINDS
from omniflex_edge.backends.c.quantizer import Quantizer, quantize
from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.cortexm.emulation import measurement
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.exporters import floats
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.graph import passes
from omniflex_edge.runtimes.flat import FlatSession
from omniflex_edge.runtimes.keras import KerasSession
from omniflex_edge.runtimes.loading import open_tflite
from omniflex_edge.runtimes.tflite import TfliteSession, stored
from omniflex_edge.tasks import Raw
from tests import helpers
from tests.backends.c import cases
from tests.importers import onnx_graphs as graphs
from tests.importers.onnx_graphs import SEEDS, TRANSFORMERS, share_of_spread

PATHS = ["cortex-m0plus", "cortex-m4", "cortex-m55"]
MODELS = [*SEEDS, *TRANSFORMERS]
# Every buffer is on the heap and has its exact size, so that the sanitizer sees one byte too far.
RUN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    const size_t taken[] = MODEL_INPUT_SIZES, given[] = MODEL_OUTPUT_SIZES;
    int8_t *in[MODEL_INPUTS];
    model_output *out[MODEL_OUTPUTS];
    void *workspace = malloc(MODEL_WORKSPACE_BYTES);
    for (int i = 0; i < MODEL_INPUTS; ++i) {
        if (!fread(in[i] = malloc(taken[i]), taken[i], 1, stdin)) return 1;
    }
    for (int i = 0; i < MODEL_OUTPUTS; ++i) out[i] = malloc(given[i] * sizeof **out);
    model_run((const int8_t *const *)in, workspace, out);
    for (int i = 0; i < MODEL_OUTPUTS; ++i) fwrite(out[i], sizeof **out, given[i], stdout);
    fflush(stdout), _Exit(0);
}
"""


class Case(NamedTuple):
    model: onnx.ModelProto
    source: object
    task: Raw
    calibration: object
    inputs: np.ndarray
    expected: np.ndarray


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    @cache
    def make(seed):
        model, path = graphs.random_model(seed), tmp_path_factory.mktemp("onnx") / "m.onnx"
        onnx.save(model, path)
        source, inputs = helpers.read(path), graphs.inputs_for(model, 72, seed=1)
        task = Raw(ends=source.ends, input_ranges=[(-2, 2)] * len(inputs), preprocessing=None)
        rows, expected = (
            graphs.end_to_end(inputs),
            graphs.outputs_of(model, [x[:8] for x in inputs]),
        )
        calibration = task.calibrate(passes.fold(source.network), rows)
        return Case(model, source, task, calibration, rows[:8], expected)

    return make


@pytest.fixture(params=MODELS)
def case(request, case_of):
    return case_of(request.param)


def reimported(content, path):
    path.write_bytes(content)
    return passes.fold(helpers.read(path).network)


def error_in_c(program, case, expected):
    return share_of_spread(program.decode(program.run(program.encode(case.inputs))), expected)


def assert_bit_exact(program, case, folder, builds):
    """`builds` are pairs of a core and a compiler."""
    inputs = np.vstack([program.encode(case.inputs[:1]), measurement.extreme_images(program.graph)])
    write_library(Library(program, LibraryInfo(name="model", task=case.task)), folder, inputs[:1])
    for core, cc in builds:
        cases.need_emulator(core), cc and cases.need(cc)
        files = [folder / "model.c"], folder / "model.h"
        built = build(*files, core, find_compiler(cc), folder / core, cases.WARNINGS, Raw.CALL)
        for x, expected in zip(inputs[:3], program.run(inputs), strict=False):
            run = measurement.emulate(built, x.tobytes(), program.graph)
            assert run.outputs == expected.tolist() and not run.overran_workspace
    return inputs


def test_the_files_reach_every_kernel_that_the_other_random_graphs_leave(case_of):
    programs = [quantize(case_of(seed).calibration, Raw.INTERFACE) for seed in MODELS]
    unused = set(KINDS) - {type(node) for each in programs for node in each.graph.nodes}
    assert {kind.__name__ for kind in unused} <= {
        *("Attention", "Contrast", "Head", "Input", "Select", "AveragePool", "TopTokens")
    }


def test_a_class_token_leaves_the_residual_stream_at_its_own_range(case_of):
    q = Quantizer(case_of("norm-first").calibration, Raw.INTERFACE)
    (name,) = (node.name for node in q.graph.nodes if node.kind == "residual" and not node.wide)
    low, high = q.calibration.range(name)
    assert np.median(255 * q.scales[name][0] / (high - low)) < 0.7


def test_c_on_every_path(case, tmp_path):
    program = quantize(case.calibration, Raw.INTERFACE)
    assert error_in_c(program, case, case.expected) < 0.12
    inputs = assert_bit_exact(program, case, tmp_path, [(core, None) for core in PATHS])
    assert Library.load(tmp_path).sources()["model.c"] == (tmp_path / "model.c").read_text()
    cases.need("gcc")
    (tmp_path / "main.c").write_text(RUN)
    flags = "-std=c99 -pedantic -fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(["gcc", *flags.split(), "main.c", "model.c"], cwd=tmp_path, check=True)
    for x, expected in zip(inputs, program.run(inputs), strict=True):
        given = subprocess.check_output(tmp_path / "a.out", input=x.tobytes())
        assert np.frombuffer(given, program.graph.output_type).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_c_of_a_quantized_file_with_gcc(case_of, seed, tmp_path):
    case = case_of(seed)
    model = graphs.quantized(case.model, tmp_path / "q.onnx")
    program = quantize(passes.fold(helpers.read(tmp_path / "q.onnx").network), Raw.INTERFACE)
    expected = graphs.outputs_of(model, [x[:8] for x in graphs.inputs_for(model, 72, seed=1)])
    assert error_in_c(program, case, expected) < 0.08
    assert_bit_exact(program, case, tmp_path, [(PATHS[seed % 3], cases.GCC)])


@pytest.mark.parametrize("core", PATHS)
def test_a_transformer_with_gcc(case_of, core, tmp_path):
    case = case_of("norm-first")
    program = quantize(case.calibration, Raw.INTERFACE)
    assert_bit_exact(program, case, tmp_path, [(core, cases.GCC)])


@pytest.mark.parametrize(
    ("kind", "part", "value", "cause"),
    [
        ("multiply", "multiplier", 2**24, "gains"),
        ("multiply", "bias", 2**31 - 1, "products"),
        ("multiply", "zero", 200, "zero points"),
        ("extreme", "multiplier", 2**24, "terms"),
        ("softmax", "scales", 2**24, "outputs"),
        ("softmax", "exp", 0, "largest term"),
        ("store", "scales0", 2**24, "outputs"),
        ("table", "choice", 255, "tables"),
        ("residual", "multiplier", 2**24, "sums"),
        ("layer_norm", "multiplier", 2**20, "outputs"),
        ("dot_attention", "queries", 2**24, "queries"),
        ("dot_attention", "sharpness", 2**20, "sharpness"),
        ("dot_attention", "contexts", 2**20, "contexts"),
    ],
)
def test_numbers_that_could_overflow_are_refused(case_of, kind, part, value, cause):
    programs = (quantize(case_of(seed).calibration, Raw.INTERFACE) for seed in MODELS)
    program, name = next((p, n.name) for p in programs for n in p.graph.nodes if n.kind == kind)
    own = program.numbers[name] | {part: np.full_like(program.numbers[name][part], value)}
    with pytest.raises(InputError, match=f"the {cause} of the layer"):
        dataclasses.replace(program, numbers=program.numbers | {name: own})


@pytest.mark.parametrize("bits", [8, 16])
def test_integer_tflite_on_litert_and_tflite_micro(case, bits):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    content = lower.build(TfliteCalibration.of(case.calibration), bits, ends=case.source.ends)
    on_litert = open_tflite(content, case.task).predict(case.inputs)
    assert share_of_spread(on_litert, case.expected) < 0.15
    micro, found = runtime.Interpreter.from_bytes(content, arena_size=2**21), []
    inputs, outputs = TfliteSession(content).details
    for sample in zip(*(x[:8] for x in graphs.inputs_for(case.model, 72, seed=1)), strict=True):
        for number, (x, end) in enumerate(zip(sample, inputs, strict=True)):
            micro.set_input(stored(x, end), number)
        micro.invoke()
        ends = enumerate(end["quantization"] for end in outputs)
        found += [np.hstack([(micro.get_output(n).ravel() - float(z)) * s for n, (s, z) in ends])]
    assert share_of_spread(np.array(found), case.expected) < 0.15


def test_keras_and_tf2onnx(case, tmp_path):
    network, ends = case.source.network, case.source.ends
    in_keras = FlatSession(KerasSession(network, ends=ends), ends).predict(case.inputs)
    back = reimported(floats.to_onnx(passes.fold(network), ends), tmp_path / "m.onnx")
    for found in (in_keras, back.predict(case.inputs)):
        assert share_of_spread(found, case.expected) < 1e-3


@pytest.mark.filterwarnings("ignore:.*(preserve_all_tensors|Statistics for quantized)")
def test_the_stock_converters_float_and_int8_files_import(case, tmp_path):
    tf, ends = floats.tf, case.source.ends
    module, inputs = tf.Module(), graphs.inputs_for(case.model, 16)
    module.serve = floats._function(case.calibration.network, ends, 1)
    tf.saved_model.save(module, str(tmp_path), signatures=module.serve)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    network = reimported(floats._rename_ends(converter.convert(), ends), tmp_path / "f.tflite")
    assert share_of_spread(network.predict(case.inputs), case.expected) < 1e-3
    named = dict(zip(ends.identifiers[0], inputs, strict=True))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        {name: x[at : at + 1] for name, x in named.items()} for at in range(16)
    )
    content = floats._rename_ends(converter.convert(), ends)
    network = reimported(content, tmp_path / "q.tflite")
    if any(node.op.kind == "dot_attention" for node in network.graph.nodes):
        assert share_of_spread(network.predict(case.inputs), case.expected) < 0.15
    else:
        expected = open_tflite(content, case.task).predict(case.inputs)
        assert error_in_c(quantize(network, Raw.INTERFACE), case, expected) < 0.08
