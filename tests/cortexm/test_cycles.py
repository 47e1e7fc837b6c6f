"""Loops whose cycles were counted by hand, assembled and then run in the emulator."""

import pytest

from omniflex_edge.cortexm.cores import CYCLE_CORES
from omniflex_edge.cortexm.emulation import with_unicorn
from tests.backends.c import cases

TURNS = 1000
# Each body turns in a loop that ends with `subs r3, #1; bne`. r1 and r2 point to memory.
END = 1 + 2
BASIC = {
    # body: cycles on the M0+, M3, M4 and M33
    "movs r4, #1; muls r4, r5": (2, 2, 2, 3),
    "ldr r4, [r1]; ldrb r5, [r1, #4]; ldrh r6, [r2]": (6, 4, 4, 3),
    "str r1, [r1]; ldr r4, [r1]; ldr r5, [r4]": (6, 5, 5, 4),
    "ldr r4, [r1]; adds r5, r4; ldr r6, [r1]; str r6, [r2]": (7, 6, 6, 5),
    "push {r4, r5, r6}; pop {r4, r5, r6}": (8, 8, 8, 6),
    "mov r4, r1; ldm r4!, {r5, r6}; stm r4!, {r5}": (6, 6, 6, 4),
    "bl leaf": (3 + 2, 2 + 3, 2 + 3, 2 + 3),
    "bl caller": (3 + 3 + 5, 2 + 3 + 5, 2 + 3 + 5, 2 + 2 + 4),
    "cmp r3, #0; beq 9f; movs r4, #1; 9:": (3, 3, 3, 2),
    "mov r4, r5; b 9f; 9:": (3, 3, 3, 2),
    # Longer than a page of code, so the emulator cuts it between two loads.
    "bl long": (3 + 1200 + 2, 2 + 601 + 3, 2 + 601 + 3, 2 + 600 + 3),
}
THUMB2 = {
    # on the M3, M4 and M33
    "ldrd r4, r5, [r1]; strd r4, r5, [r2]": (6, 6, 4),
    "mla r4, r5, r6, r4; mla r4, r5, r6, r4; mla r5, r4, r6, r5": (6, 3, 4),
    "smull r4, r5, r6, r6; smlal r4, r5, r6, r6": (9, 2, 2),
    "udiv r4, r3, r3": (7, 7, 7),
    "add r4, r5, r6, lsl #2; eor r5, r4, r6": (2, 2, 3),
    "cmp r3, #9; it ls; movls r4, #0": (3, 3, 2),
    "mov r4, r1; ldr r5, [r4], #4; ldr r6, [r4], #4": (4, 4, 3),
}
DSP = {
    # on the M4 and M33
    "ldr r4, [r1]; sxtb16 r5, r4; smlad r6, r5, r5, r6; smlad r6, r4, r4, r6": (5, 5),
    "ldr r4, [r1]; smlad r6, r5, r5, r4; ssat r5, #8, r6": (4, 4),
}
CORES = CYCLE_CORES
LOOPS = [
    (core, body, counts[place - len(CORES)])
    for place, core in enumerate(CORES)
    for body, counts in (BASIC | THUMB2 | DSP).items()
    if len(counts) >= len(CORES) - place
]
HELPERS = {"leaf": "bx lr", "caller": "push {r4, lr}; pop {r4, pc}"}
HELPERS["long"] = ".rept 600; ldr r4, [r1]; .endr; bx lr"


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """For each core, a run in which loop number N is the stage named N."""
    found = {}
    for core in CORES[:3]:
        functions = {
            f"stage_{number}": f"push {{r4-r6, lr}}; ldr r3, ={TURNS}; 1: {body}\n"
            "subs r3, #1; bne 1b; pop {r4-r6, pc}; .ltorg"
            for number, (each, body, _) in enumerate(LOOPS)
            if each.replace("m33", "m4") == core
        }
        calls = "; ".join(f"bl {name}" for name in functions)
        entry = {"model_predict": f"push {{r4, lr}}; mov r2, r1; {calls}; pop {{r4, pc}}"}
        folder = tmp_path_factory.mktemp(core)
        (folder / "model.h").write_text(
            "#include <stdint.h>\n#define MODEL_WORKSPACE_BYTES 64\n#define MODEL_CLASSES 1\n"
        )
        (folder / "model.s").write_text(
            ".syntax unified; .thumb; .text\n"
            + "".join(
                f".global {name}; .thumb_func; {name}: {code}\n"
                for name, code in (entry | functions | HELPERS).items()
            )
        )
        built = cases.firmware(folder, core, flags=("-w",), sources=["model.s"])
        found[core] = with_unicorn.run(built, b"\0", 10**8, lambda _: None).trace
    return found | {"cortex-m33": found["cortex-m4"]}


@pytest.mark.parametrize("core", CORES)
def test_loops_take_the_cycles_that_were_counted_by_hand(traces, core):
    stages = traces[core].cycles(core).stages
    loops = [(str(n), body, cycles) for n, (each, body, cycles) in enumerate(LOOPS) if each == core]
    counted = {body: stages[stage] // TURNS - END for stage, body, _ in loops}
    assert counted == {body: cycles for _, body, cycles in loops}


def test_stages_and_functions_both_add_up_to_the_total(traces):
    count = traces["cortex-m4"].cycles("cortex-m4")
    assert count.total == sum(count.stages.values()) == sum(count.functions.values())
    assert list(count.stages) == sorted(count.stages, key=int)
    assert next(iter(count.functions)) == "long"
