"""Every kernel path against the integer reference, bit for bit, on emulated cores.

Each build also has warnings as errors, and is linked with no library at all.
"""

import numpy as np
import pytest

from omniflex_edge.ccode.model import QuantizedModel
from tests.ccode import cases
from tests.ccode.cases import GCC, spec_of

PATHS = ["cortex-m0plus", "cortex-m4", "cortex-m55"]

EDGES = {
    "one-of-everything": (spec_of("hybrid", (1, 1, 1), "1x1s1", classes=2, heads=1), {}),
    "eight-layers": (
        spec_of("omnivig", (23, 5, 1), "3x3s1,5x2s1,4x1s2,17x4s1,2x3s1,8x1s1,4x5s3,7x3s1"),
        {"brightest": 40},
    ),
    "kernel-past-the-image": (spec_of("omnivig", (5, 21, 4), "6x16s7", position=True), {}),
    "rows-past-16-bit-sums": (spec_of("omnivig", (2, 300, 1), "5x3s1"), {"brightest": 10}),
    "flat-attention": (spec_of("flexivit", (17, 17, 1), "4x1s1", heads=1), {"sharpness": 0}),
    "peaked-attention": (spec_of("hybrid", (5, 7, 3), "20x3s1", heads=2), {"sharpness": 300}),
    "widest": (spec_of("hybrid", (3, 2, 1), "256x3s1", heads=1), {"brightest": 60}),
    "most-heads": (spec_of("flexivit", (3, 3, 1), "9x3s1", heads=16), {}),
}


def check(model, folder, core, cc=None, flags=()):
    spec = model.spec
    flat = np.full((1, *spec.input_shape), 255, np.uint8)
    images = np.concatenate([cases.noise(spec, 1), flat, flat * 0])
    built = cases.firmware(cases.write(model, folder), core, cc, flags)
    cases.assert_equals_reference(model, built, images)


@pytest.mark.parametrize("core", PATHS)
@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(tmp_path, seed, core):
    options = [{}, {"sharpness": 30}, {"brightest": 30}][seed // 2]
    check(cases.quantized(cases.random_spec(seed), **options), tmp_path, core)


@pytest.mark.parametrize("core", PATHS)
@pytest.mark.parametrize("edge", EDGES)
def test_shapes_at_the_limits(tmp_path, edge, core):
    spec, options = EDGES[edge]
    check(cases.quantized(spec, **options), tmp_path, core)


@pytest.mark.parametrize("core", PATHS)
def test_the_largest_sums_survive_24_bit_shortcuts(tmp_path, core):
    """Depths of 512 and 528 lie either side of the DSP path's limit for blended weights."""
    model = cases.quantized(spec_of("omnivig", (4, 4, 1), "32x1s1,132x4s1,8x2s1"))
    arrays = dict(model.arrays)
    for index in range(3):
        rows, columns = arrays[f"stem{index}_weights"].shape
        signs = np.resize([1, 1, 1, -1, -1, 1, -1, -1] if index == 2 else [-1], columns)
        arrays[f"stem{index}_weights"] = np.tile(127 * signs, (rows, 1)).astype(np.int8)
        arrays[f"stem{index}_multiplier"] = np.full(columns, 1 if index else 600, np.int32)
        arrays[f"stem{index}_bias"] = np.zeros(columns, np.int32)
    check(QuantizedModel(model.spec, arrays, model.logit_scale), tmp_path, core)


@pytest.mark.parametrize("core", ["cortex-m3", "cortex-m7", "cortex-m33", "cortex-m85"])
def test_the_other_cores(tmp_path, small, core):
    check(small, tmp_path, core)


@pytest.mark.parametrize("core", PATHS)
@pytest.mark.parametrize(
    ("cc", "level"), [(GCC, "-O0"), (GCC, "-Os"), (GCC, "-O2"), ("clang", "-O0"), ("clang", "-O2")]
)
def test_other_compilers_and_levels(tmp_path, small, cc, level, core):
    cases.need(cc)
    check(small, tmp_path, core, cc, (level, "-fno-omit-frame-pointer"))


def test_a_build_can_choose_plainer_kernels(tmp_path, small):
    check(small, tmp_path, "cortex-m4", flags=("-DMODEL_KERNELS=MODEL_KERNELS_PORTABLE",))
