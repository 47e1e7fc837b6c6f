"""Models and libraries for the tests of the C backend."""

import shutil

import numpy as np
import pytest

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.generate import write_library
from omniflex_edge.ccode.quantize import quantize
from omniflex_edge.cortexm.emulation import measurement
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.datasets import Preprocessing, Split
from omniflex_edge.graph import IMAGE, PIXELS, Grid, Quantization, ops
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights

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


def noise(spec, count=2, brightest=255):
    shape = (count, *spec.input_shape)
    return np.random.default_rng(1).integers(0, brightest + 1, shape, dtype=np.uint8)


def split(pixels):
    return Split(pixels, np.zeros(len(pixels), np.int64))


def quantized(spec, sharpness=1.0, brightest=255):
    """`sharpness` 0 makes attention flat. A low `brightest` makes ordinary images saturate."""
    arrays = Weights.random(spec).arrays
    for name in ("query_kernel", "query_bias") * spec.has_attention:
        arrays[name] *= sharpness
    return quantize(Weights(spec, arrays), split(noise(spec, 4, brightest)))


def as_int8_file(weights):
    """As a converter would leave a model, but with room past each activation's own limits."""
    network, kernel_scales = weights.folded, {}
    graph, arrays = network.graph, dict(network.arrays)
    values = network.trace(noise(weights.spec, 16) / 255)
    grids = {IMAGE: PIXELS}
    for index, node in enumerate(graph.nodes):
        low, high = values[node.name].min(), values[node.name].max()
        grids[node.name] = Grid.covering(8, low - 0.1 * high * (index % 3 == 1), 1.1 * high)
        if isinstance(node.op, ops.MaxPool | ops.AveragePool):
            grids[node.name] = grids[node.inputs[0]]
        if (key := node.key("kernel")) in arrays:
            kernel = arrays[key].reshape(-1, graph.shapes[node.name][2])
            steps = kernel_scales[node.name] = np.abs(kernel).max(0) / 127
            steps[0] = np.abs(kernel[:, 0]).max()  # few bits, and so a large multiplier
            arrays[key] = (np.round(kernel / steps) * steps).reshape(arrays[key].shape)
    spec = ModelSpec.imported(graph, "random", "a test")
    return Weights(spec, arrays, Quantization(grids, kernel_scales))


def logit_error(model, weights, pixels):
    """The RMS error of the integer logits, as a share of the float logits' spread."""
    found = reference.logits(model, pixels) * model.logit_scale
    expected = weights.folded.logits(pixels / 255)
    return np.std(found - expected) / np.std(expected)


def write(model, folder, name="model", class_names=None):
    spec = model.spec
    write_library(
        model,
        folder,
        name=name,
        class_names=class_names or [str(index) for index in range(spec.classes)],
        preprocessing=Preprocessing.for_shape(spec.input_shape),
        golden=noise(spec),
    )
    return folder


def firmware(folder, core, cc=None, flags=(), sources=("model.c",), header="model.h"):
    need_emulator(core)
    paths = [folder / source for source in sources]
    return build(paths, folder / header, core, find_compiler(cc), folder / core, WARNINGS + flags)


def assert_equals_reference(model, built, images):
    for image, expected in zip(images, reference.logits(model, images), strict=True):
        run = measurement.emulate(built, image.tobytes(), model.spec)
        assert run.logits == expected.tolist()
        assert run.answer == expected.argmax()
        assert not run.overran_workspace
