"""Models and libraries for the tests of the C backend."""

import shutil

import numpy as np
import pytest

from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.cortexm.emulation import measurement
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.graph import IMAGE, PIXELS, Network, Quantization, Quantized, ops, passes
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from tests.helpers import classifying

GCC = "arm-none-eabi-gcc"
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Wundef", "-Werror")


def need(tool):
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not installed")


def need_emulator(core):
    if core in ("cortex-m55", "cortex-m85"):
        need("qemu-system-arm")


def spec_of(model, shape, stem, classes=3, **more):
    return ModelSpec(model=model, input_shape=shape, classes=classes, stem=parse_stem(stem), **more)


SMALL = spec_of("hybrid", (7, 9, 2), "6x3s2,10x3s1", heads=2, position=True)


def noise(model, count=2, brightest=255):
    """For a spec, a graph or a program."""
    shape = model.graph.inputs[IMAGE] if hasattr(model, "graph") else model.input_shape
    return np.random.default_rng(1).integers(0, brightest + 1, (count, *shape), dtype=np.uint8)


def calibrated(network, pixels):
    return quantize(calibrate_on_pictures(passes.fold(network), pixels / np.float32(255)))


def quantized(spec, sharpness=1.0, brightest=255):
    """`sharpness` 0 makes attention flat. A low `brightest` makes ordinary images saturate."""
    arrays = Weights.random(spec).arrays
    for name in ("query_kernel", "query_bias") * spec.has_attention:
        arrays[name] *= sharpness
    return calibrated(Network(spec.graph, arrays), noise(spec, 4, brightest))


def as_int8_file(network, large_multipliers=True):
    """As a converter would leave a model, but with room past each activation's own limits."""
    network = passes.fold(network)
    graph, arrays = network.graph, dict(network.arrays)
    values, held = network.trace(noise(network, 16) / 255), {IMAGE: PIXELS}
    for index, node in enumerate(graph.nodes):
        low, high = values[node.name].min(), values[node.name].max()
        held[node.name] = Quantization.covering(low - 0.1 * high * (index % 3 == 1), 1.1 * high)
        if isinstance(node.op, ops.Pool) or node.op.MOVES:
            held[node.name] = held[node.inputs[0]]
        if (key := node.key("kernel")) in arrays:
            kernel = arrays[key].reshape(-1, graph.shapes[node.name][2])
            steps = np.abs(kernel).max(0) / 127
            steps[0] *= 127 if large_multipliers else 1  # by way of few bits
            both = np.broadcast_arrays(np.round(kernel / steps).astype(np.int8), steps)
            arrays[key] = Quantized(*(each.reshape(arrays[key].shape) for each in both))
    return Network(graph, arrays, held)


def logit_error(program, network, pixels):
    """The RMS error of the integer logits, as a share of the float logits' spread."""
    found, expected = program.decode(program.run(pixels)), network.predict(pixels / 255)
    return np.std(found - expected) / np.std(expected)


def write(program, folder, name="model", class_names=None, optimize="balanced"):
    task = classifying(program.graph.inputs[IMAGE], *program.graph.output_sizes, class_names)
    info = LibraryInfo(name=name, task=task, optimize=optimize)
    write_library(Library(program, info), folder, noise(program))
    return folder


def firmware(folder, core, cc=None, flags=(), sources=("model.c",), header="model.h"):
    need_emulator(core)
    paths = [folder / source for source in sources]
    return build(paths, folder / header, core, find_compiler(cc), folder / core, WARNINGS + flags)


def assert_equals_reference(model, built, images):
    for image, expected in zip(images, model.run(images), strict=True):
        run = measurement.emulate(built, image.tobytes(), model.graph)
        assert run.outputs == expected.tolist()
        assert run.answer == expected.argmax()
        assert not run.overran_workspace
