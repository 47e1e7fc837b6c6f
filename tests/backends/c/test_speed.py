"""The DSP path's quicker forms against the integer reference, in the M4's order and the M7's."""

import dataclasses
import subprocess
from functools import cache

import numpy as np
import pytest

from omniflex_edge.backends.c import emit, triples
from omniflex_edge.backends.c.ops.conv import ConvStep
from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.graph import Network, ops
from omniflex_edge.graph.builder import Builder
from tests.backends.c import cases
from tests.backends.c.cases import GCC, spec_of

IN_M7_ORDER = "-DOMNIFLEX_DUAL_ISSUE=1"

# Odd rows, a last group of three tiles, no padding, odd channels, and every width of tile.
EVERY_FORM = spec_of(
    "omnivig",
    (9, 16, 3),
    "30x5s1,33x3s1,27x3s1:valid,dw3s1,34x1s1,dw3s1:valid,47x1x3s1,dw3s1x3,dw3s1,40x2s2",
)


def forms(model):
    steps = emit.layouts(model, "speed")["dsp"].steps
    return {
        step.KERNEL
        + (
            " in triples"
            if isinstance(step, ConvStep) and step.node.in_triples(step.layout)
            else ""
        )
        + str(getattr(step, "width", ""))
        for step in steps
    }


def check(model, folder, *builds, images=None):
    noise = cases.noise(model, 1)
    images = np.concatenate([noise, noise | 255, noise * 0]) if images is None else images
    cases.write(model, folder, optimize="speed")
    for cc, *flags in builds or [(None,), (None, IN_M7_ORDER)]:
        built = cases.firmware(folder, "cortex-m4", cc, tuple(flags))
        cases.assert_equals_reference(model, built, images)


@cache
def every_form(multipliers):
    network = plain(EVERY_FORM, ops.Dense(channels=133, activation="relu"))
    if multipliers == "long":
        return quantize(cases.as_int8_file(network, large_multipliers=False))
    return cases.calibrated(network, cases.noise(EVERY_FORM, 4))


@pytest.mark.parametrize("multipliers", ["short", "long"])
def test_every_form(tmp_path, multipliers):
    model = every_form(multipliers)
    assert forms(model) >= {"winograd", "tiles4", "tiles5", "tiles6"}
    assert forms(model) >= {f"{kernel} in triples" for kernel in ("pixels", "pointwise", "conv")}
    check(model, tmp_path)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_gcc(tmp_path, level):
    cases.need(GCC)
    check(every_form("long"), tmp_path, (GCC, level, "-fno-omit-frame-pointer"))
    check(attending(), tmp_path, (GCC, level, "-fno-omit-frame-pointer", IN_M7_ORDER))


def test_a_files_large_multipliers_shift_the_sums(tmp_path):
    spec = spec_of("omnivig", (4, 8, 1), "16x1s1,24x3s1,dw3s1")
    model = every_layer_shifted(quantize(cases.as_int8_file(plain(spec))))
    assert forms(model) >= {"winograd", "tiles4"}
    check(model, tmp_path, (None,))


@pytest.mark.parametrize("bias", [2**22, 2**23])
def test_a_bias_either_side_of_24_bits(tmp_path, bias):
    spec = spec_of("omnivig", (2, 4, 1), "6x1s1:linear,6x3s1:linear")
    model = quantize(cases.as_int8_file(plain(spec), large_multipliers=False))
    for node in model.graph.nodes[:2]:
        model.numbers[node.name]["bias"][1], model.numbers[node.name]["multiplier"][1] = bias, 999
    check(dataclasses.replace(model), tmp_path)
    assert ("#define EARLY_BIASES 1" in (tmp_path / "model.c").read_text()) == (bias < 2**23)


def plain(spec, hidden=None):
    builder = Builder(spec.input_shape)
    for node in spec.trunk.nodes:
        builder.append(node)
    if hidden:
        builder.add("hidden", hidden)
    builder.add("head", ops.Dense(channels=spec.classes))
    return Network.random(builder.graph())


def every_layer_shifted(model):
    """Two more bits of shift, and two fewer of multiplier."""
    nodes, numbers = list(model.graph.nodes), dict(model.numbers)
    for index, node in enumerate(nodes):
        if node.kind in ("conv", "depthwise"):
            nodes[index] = node.model_copy(update={"shift": node.shift + 2})
            own = numbers[node.name]
            numbers[node.name] = own | {"multiplier": own["multiplier"] >> 2}
    return dataclasses.replace(model, graph=model.graph.with_nodes(nodes), numbers=numbers)


@cache
def attending():
    return cases.quantized(spec_of("hybrid", (5, 7, 3), "38x3s1", heads=2, fusion="gated", depth=2))


def test_attention(tmp_path):
    check(attending(), tmp_path)


def test_attention_with_wide_queries(tmp_path):
    model = cases.quantized(spec_of("hybrid", (5, 7, 3), "40x3s1", heads=2), sharpness=300)
    assert model.graph.by_name["attention"].wide_queries
    check(model, tmp_path, (None,))


@pytest.mark.parametrize("excess", [0, 1])
def test_sums_at_the_limit_of_21_bits(tmp_path, excess):
    """Each three rows have another mix of signs, and neighbouring pixels are black or white."""
    model = cases.calibrated(
        plain(spec := spec_of("omnivig", (1, 8, 1), "68x1s1:linear,24x1s1:linear")),
        cases.noise(spec, 4),
    )
    first, second = (model.numbers[node.name] for node in model.graph.nodes[:2])
    first["weights"][:], first["multiplier"][:], first["bias"][:] = 1, 2**16, 0
    signs = 1 - 2 * (np.arange(8)[:, None] >> np.arange(3) & 1).ravel()
    column = np.array([127] * 64 + [excess, 0, 0, 0])
    second["weights"][:] = column[:, None] * signs
    second["multiplier"][:], second["bias"][:] = 7, 0
    assert triples.fit(second["weights"]) != excess
    assert ("pointwise in triples" in forms(model)) != excess
    pixels = np.array([0, 0, 0, 255, 255, 0, 255, 255], np.uint8).reshape(1, 1, 8, 1)
    check(dataclasses.replace(model), tmp_path, (None,), images=pixels)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16", 1),
        ("-mcpu=cortex-m7 -DCONFIG_CPU_CORTEX_M7", 1),
        ("-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", 0),
        ("-mcpu=cortex-m33 -mfloat-abi=hard -mfpu=fpv5-sp-d16", 0),
    ],
)
def test_only_an_m7_gets_its_order(tmp_path, small, flags, expected):
    cases.need(GCC)
    source = cases.write(small, tmp_path) / "model.c"
    command = [GCC, "-mthumb", *flags.split(), "-dM", "-E", source]
    macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"#define OMNIFLEX_DUAL_ISSUE {expected}\n" in macros
