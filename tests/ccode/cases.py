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
from omniflex_edge.models import fold
from omniflex_edge.models.spec import MODELS, Conv, ModelSpec, parse_stem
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


def random_spec(seed):
    rng = np.random.default_rng(seed)
    stem = [
        Conv(
            channels=rng.integers(1, 38), kernel=rng.integers(1, 6), stride=rng.choice([1, 1, 2, 3])
        )
        for _ in range(rng.integers(1, 4))
    ]
    return ModelSpec(
        model=MODELS[seed % 3],
        input_shape=(*rng.integers(3, 14, 2), rng.integers(1, 5)),
        classes=rng.integers(2, 12),
        stem=stem,
        heads=rng.integers(1, 6),
        position=seed % 2,
    )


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
    return quantize(fold.fold(Weights(spec, arrays)), split(noise(spec, 4, brightest)))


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
