"""Every kernel path against the integer reference, bit for bit, on emulated cores.

Each build also has warnings as errors, and is linked with no library at all.
"""

import dataclasses
from functools import cache

import numpy as np
import pytest

from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.c import CSession
from tests.backends.c import cases
from tests.backends.c.cases import GCC, spec_of
from tests.graph.random_graphs import VARIANTS, random_network, random_pixels

PATHS = ["cortex-m0plus", "cortex-m4", "cortex-m55"]

EDGES = {
    "one-of-everything": (spec_of("hybrid", (1, 1, 1), "1x1s1", classes=2, heads=1), {}),
    "narrow-maps": (
        spec_of("omnivig", (23, 5, 1), "3x3s1,5x2s1,4x1s2,17x4s1,dw3s1,8x1s1,4x5s3,7x3s1"),
        {"brightest": 40},
    ),
    "kernel-past-the-image": (spec_of("omnivig", (5, 21, 4), "6x16s7", position=True), {}),
    "rows-past-16-bit-sums": (spec_of("omnivig", (2, 300, 1), "5x3s1"), {"brightest": 10}),
    "flat-attention": (spec_of("flexivit", (17, 17, 1), "4x1s1", heads=1), {"sharpness": 0}),
    "peaked-attention": (spec_of("hybrid", (5, 7, 3), "40x3s1", heads=2), {"sharpness": 300}),
    "widest": (spec_of("hybrid", (3, 2, 1), "256x3s1", heads=1), {"brightest": 60}),
    "most-heads": (spec_of("flexivit", (3, 3, 1), "9x3s1", heads=16), {}),
    "sliding-windows": (
        spec_of("omnivig", (6, 10, 1), "5x3s1,9x3s1:valid,6x1x3s1,7x4x3s2x1:pad0.2.2.0,4x3s1"),
        {},
    ),
    "pooled-image": (spec_of("omnivig", (9, 7, 3), "max2s1,6x3s1,avg3s2", position=True), {}),
    "deep-and-wide": (
        spec_of(
            "omnivig", (9, 9, 1), f"8x3s1,{'12x1s1,dw3s1,8x1s1:linear,add3,' * 17}1280x1s4", 30
        ),
        {},
    ),
}


def check(model, folder, cores=PATHS, cc=None, flags=()):
    noise = cases.noise(model, 1)
    images = np.concatenate([noise, noise | 255, noise * 0])
    cases.write(model, folder)
    for core in cores:
        cases.assert_equals_reference(model, cases.firmware(folder, core, cc, flags), images)
    return images


@pytest.mark.parametrize("seed", [*range(8), *VARIANTS])
def test_random_graphs(tmp_path, seed):
    network = random_network(seed)
    pixels = random_pixels(network, 264)
    model = cases.calibrated(network, pixels[8:])
    assert cases.logit_error(model, network, pixels[:8]) < 0.03
    images = check(model, tmp_path)
    assert np.array_equal(CSession(tmp_path).outputs(images), model.run(images))


@pytest.mark.parametrize("seed", [0, 2, 4, 10])
def test_random_graphs_with_a_files_own_integers(tmp_path, seed):
    network = cases.as_int8_file(random_network(seed))
    model = quantize(network)
    assert cases.logit_error(model, network, random_pixels(network)) < 0.15
    check(model, tmp_path)


@pytest.mark.parametrize("edge", EDGES)
def test_shapes_at_the_limits(tmp_path, edge):
    spec, options = EDGES[edge]
    model = cases.quantized(spec, **options)
    assert edge != "peaked-attention" or model.graph.by_name["attention"].wide_queries
    check(model, tmp_path)


def test_stacked_layers_all_widen_their_queries_if_the_last_needs_it(tmp_path):
    spec = spec_of("hybrid", (5, 7, 3), "40x3s1", heads=2, fusion="gated", depth=2)
    arrays = Weights.random(spec).arrays
    arrays["query_kernel"] /= 100
    arrays["attention2_query_kernel"] *= 300
    model = cases.calibrated(Weights(spec, arrays).network, cases.noise(spec, 4))
    assert [node.wide_queries for node in model.graph.nodes if node.kind == "attention"] == [
        True,
        True,
    ]
    check(model, tmp_path)


def test_the_largest_sums_survive_24_bit_shortcuts(tmp_path):
    """Depths of 512 and 528 lie either side of the DSP path's limit for blended weights."""
    model = cases.quantized(spec_of("omnivig", (4, 4, 1), "32x1s1,132x4s1,8x2s1"))
    numbers = dict(model.numbers)
    for index, node in enumerate(model.graph.nodes[:3]):
        rows, columns = numbers[node.name]["weights"].shape
        signs = np.resize([1, 1, 1, -1, -1, 1, -1, -1] if index == 2 else [-1], columns)
        numbers[node.name] = numbers[node.name] | {
            "weights": np.tile(127 * signs, (rows, 1)).astype(np.int8),
            "multiplier": np.full(columns, 1 if index else 600, np.int32),
            "bias": np.zeros(columns, np.int32),
        }
    check(dataclasses.replace(model, numbers=numbers), tmp_path)


@cache
def every_kernel():
    """With short multipliers, and with long ones."""
    stem = "6x3s2,dw3s1,10x3s1,7x1s1,dw2s1,7x1s1:linear,add2,max2s1,avg2s1,10x3s1"
    short = cases.quantized(spec_of("hybrid", (7, 15, 2), stem, heads=2, position=True))
    return short, quantize(cases.as_int8_file(random_network(0)))


def test_the_other_cores(tmp_path):
    for model in every_kernel():
        check(model, tmp_path, ["cortex-m3", "cortex-m33"])
        check(model, tmp_path, ["cortex-m7"], flags=("-DOMNIFLEX_DUAL_ISSUE=1",))
    check(every_kernel()[0], tmp_path, ["cortex-m85"])


@pytest.mark.parametrize(
    ("cc", "level"), [(GCC, "-O0"), (GCC, "-Os"), (GCC, "-O2"), ("clang", "-O0"), ("clang", "-O2")]
)
def test_other_compilers_and_levels(tmp_path, cc, level):
    cases.need(cc)
    for model in every_kernel()[: 1 + (cc == GCC or level == "-O0")]:
        check(model, tmp_path, PATHS, cc, (level, "-fno-omit-frame-pointer"))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_an_m3_with_gcc(tmp_path, level):
    cases.need(GCC)
    model = every_kernel()[1]
    assert "dense" in {node.kind for node in model.graph.nodes}
    check(model, tmp_path, ["cortex-m3"], GCC, (level, "-fno-omit-frame-pointer"))


def test_a_build_can_choose_plainer_kernels(tmp_path, small):
    check(small, tmp_path, ["cortex-m4"], flags=("-DMODEL_KERNELS=MODEL_KERNELS_PORTABLE",))
