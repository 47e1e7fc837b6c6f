"""The M7's and the M55's counts: on loops that were counted by hand, and against llvm-mca."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from omniflex_edge.cortexm import helium
from omniflex_edge.cortexm.emulation import measurement
from tests.backends.c import cases

TURNS = 500
MCA = shutil.which("llvm-mca-19")
# Each body turns in a loop. r1 points to memory, and r3 counts.
M7 = {
    # with `sub r3, #1; cmp r3, #0; bne`, whose first can share the body's last cycle
    "add r4, r5; add r6, r5": 1 + 2,
    "add r4, r5; add r6, r4; add r5, r6": 3 + 1,
    "ldr r4, [r1]; ldr r5, [r1, #4]; ldr r6, [r1, #8]; ldr r0, [r1, #12]": 2 + 2,
    "ldr r4, [r1]; smlad r6, r5, r5, r6; ldr r0, [r1, #4]; smlad r6, r5, r5, r6": 2 + 2,
    "sxtb16 r4, r5; sxtb16 r6, r5; sxtb16 r0, r5": 3 + 1,
    "ldm r1, {r0, r2, r4, r5, r6}": 3 + 2,
}
M55 = {
    # with `le`, which is free
    "vadd.i32 q0, q1, q2; vadd.i32 q3, q1, q2": 4,
    "vldrb.u8 q0, [r1]; vmladava.s8 r4, q0, q1": 2,
    "vldrb.u8 q0, [r1]; vldrb.u8 q1, [r1]; vmladava.s8 r4, q0, q1": 4,
    "vldrw.u32 q0, [r1]; vmul.i32 q1, q0, q0; vadd.i32 q2, q1, q1": 4,
    "vmul.i32 q1, q0, q0; add r4, r4, r5": 2,
    "b 9f; 9:": 3,
}
LOOPS = {
    "cortex-m7": (M7, "1: {}\n sub r3, #1; cmp r3, #0; bne 1b"),
    "cortex-m55": (M55, "dls lr, r3; 1: {}\n le lr, 1b"),
}


def stages(folder, core, bodies, graph):
    functions = "".join(
        f".thumb_func; stage_{number}: push {{r4-r6, lr}}; movw r3, #{TURNS}; {body}\n"
        "pop {r4-r6, pc}\n"
        for number, body in enumerate(bodies)
    )
    calls = "; ".join(f"bl stage_{number}" for number in range(len(bodies)))
    (folder / "model.h").write_text(
        "#include <stdint.h>\n#define MODEL_WORKSPACE_BYTES 64\n#define MODEL_CLASSES 1\n"
        "int model_predict(const uint8_t *, void *, int32_t *);\n"
    )
    (folder / "model.s").write_text(
        ".syntax unified; .thumb; .text; .global model_predict; .thumb_func\n"
        f"model_predict: push {{r4, lr}}; {calls}; pop {{r4, pc}}\n{functions}"
    )
    built = cases.firmware(folder, core, flags=("-w",), sources=["model.s"])
    counts = measurement.emulate(built, b"\0", graph).trace.cycles(core).stages
    return [counts[str(number)] / TURNS for number in range(len(bodies))]


@pytest.mark.parametrize("core", LOOPS)
def test_loops_take_the_cycles_that_were_counted_by_hand(tmp_path, small, core):
    expected, loop = LOOPS[core]
    found = stages(tmp_path, core, [loop.format(body) for body in expected], small.graph)
    assert dict(zip(expected, map(round, found), strict=True)) == expected


def test_an_m7_pays_for_a_branch_that_keeps_changing_its_way(tmp_path, small):
    loop = LOOPS["cortex-m7"][1]
    bodies = [loop.format(f"tst r3, #{mask}; beq 9f; add r4, r5; 9:") for mask in (0, 1)]
    steady, changing = stages(tmp_path, "cortex-m7", bodies, small.graph)
    assert 7 / 2 <= changing - steady <= 7 + 1


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not MCA:
        pytest.skip("llvm-mca-19 is not installed")
    stem = "16x3s2,dw3s1,32x1s1,24x3s1"
    model = cases.quantized(cases.spec_of("hybrid", (8, 16, 3), stem, heads=1))
    return cases.write(model, tmp_path_factory.mktemp("c"), optimize="speed")


@pytest.mark.parametrize("core", LOOPS)
def test_the_hot_functions_agree_with_llvm_mca(library, core):
    cases.need_emulator(core)
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/pipelines.py"))
    functions = benchmark["compare"](benchmark["blocks_of"](library, core), core, MCA)
    hot = [each for each in functions if each.share > 0.05]
    assert sum(each.share for each in hot) > 0.6
    assert [each for each in hot if abs(each.difference) > 0.1] == []


PIPES = {
    "memory": r"v(ld|st|push|pop).*",
    "multiply": r"v(q?r?d?mul.*|mla.*|addv.*|cmp|pt.*|mov|mvn|mrs|msr)",
    "control": r"vctp|vpst.*",
    "integer": r"v.*",
    "scalar": r"let?p?|[dw]ls.*|lctp|cs.*|c(inc|inv|neg)|[al]s[lr]l",
}


def test_helium_instructions_are_decoded_as_llvm_disassembles_them(library):
    built = cases.firmware(library, "cortex-m55")
    command = [MCA.replace("mca", "objdump"), "-d", "--mattr=+mve.fp,+lob", built.path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seen = set()
    for first, second, name, operands in re.findall(r": (\w{4}) (\w{4}) +\t(\w+)\S*(.*)", listing):
        found = helium.decode(bytes.fromhex(first)[::-1] + bytes.fromhex(second)[::-1])
        pipe = next((pipe for pipe, names in PIPES.items() if re.fullmatch(names, name)), None)
        vectors = set(re.findall(r"q\d", operands.partition("@")[0]))
        if name == "vmov" and len(vectors) == 2:  # which is a VORR
            pipe = "integer"
        assert (found and found.pipe) == pipe, name
        if found and found.name != "vmov" and "{" not in operands:
            named = {*found.results, *found.inputs, *found.offsets}
            assert {each for each in named if each[0] == "q"} == vectors, name
            seen.add(name)
    assert len(seen) > 20
