"""Cycles per instruction of the C library on Cortex-M7, M55 and M85, at zero wait states.

Cycles are not counted on these cores, so `cortexm/latency.py` keeps a range for each. This finds
it: QEMU lists every instruction that the library runs, and llvm-mca times stretches of that list
on LLVM's model of each core's pipeline. It needs qemu-system-arm 7, and LLVM 18 or later.

    python benchmarks/instruction_mix.py BUNDLE/c... [--llvm FOLDER]

The models take branches to be free. A taken branch other than a low-overhead loop's is charged 2
cycles here on the M55, which does not predict them. Mispredictions on the others are left out.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from unicorn import UC_HOOK_BLOCK

from omniflex_edge.cortexm.emulation import with_qemu, with_unicorn
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.emulation.measurement import BUILT_FOR, extreme_images
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.firmware.library import Library

BRANCH_CYCLES = {"cortex-m7": 0, "cortex-m55": 2, "cortex-m85": 0}
STRETCHES, STRETCH = 200, 500


def output(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def executed(firmware, image, code):
    """The address of each instruction that runs, in order."""
    if firmware.core != "cortex-m55":
        engine, blocks = with_unicorn.load(firmware, image), []
        engine.hook_add(UC_HOOK_BLOCK, lambda _, at, size, __: blocks.append((at, at + size)))
        entry, stop = (firmware.symbols[name].address for name in (firmware.entry, "reset"))
        engine.emu_start(entry | 1, stop)
        return np.array([at for block in blocks for at in range(*block, 2) if at in code])
    start, size = firmware.sections[".library"]
    with tempfile.NamedTemporaryFile() as log:
        flags = f"-singlestep -d exec,nochain -dfilter {start}+{size} -D {log.name}"
        with_qemu.boot(firmware, image, 10**10, flags.split())
        return np.array([int(line.split(b"/")[1], 16) for line in log if line[:5] == b"Trace"])


def listing(firmware, llvm):
    """Each instruction's text by its address. Labels are lost, so every branch goes to `l`."""
    features = "--mattr=+mve.fp,+lob" if firmware.core == "cortex-m55" else "--mattr=+dsp"
    text = output(llvm / "llvm-objdump", "-d", "--no-show-raw-insn", features, firmware.path)
    return {
        int(address, 16): re.sub(r"0x\w+ <.*", "l", line.partition("@")[0]).partition("<")[0]
        for address, line in re.findall(r"^\s*([0-9a-f]+):\s+(.*)", text, re.MULTILINE)
    }


def cycles_per_instruction(path, code, core, llvm):
    # A stretch starts and ends at a jump, so that no IT or VPT block is cut in two.
    steps = np.diff(path)
    landings = 1 + np.flatnonzero((steps <= 0) | (steps > 16))
    places = np.linspace(0, landings[-1] - STRETCH, STRETCHES)
    starts = landings[np.searchsorted(landings, places)]
    ends = landings[np.searchsorted(landings, starts + STRETCH).clip(max=len(landings) - 1)]
    regions = (
        "# LLVM-MCA-BEGIN\n" + "\n".join(code[at] for at in path[start:end]) + "\n# LLVM-MCA-END\n"
        for start, end in zip(starts, ends, strict=True)
    )
    triple = "thumbv7em" if core == "cortex-m7" else "thumbv8.1m.main"
    options = (
        f"-mtriple={triple} -mcpu={core} -iterations=1 -call-latency=1 -all-views=false "
        "-summary-view -skip-unsupported-instructions=lack-sched"
    )
    report = output(llvm / "llvm-mca", *options.split(), text="l:\n" + "".join(regions))
    cycles, counts = (
        np.array(re.findall(rf"^{name}:\s+(\d+)", report, re.MULTILINE), int)
        for name in ("Total Cycles", "Instructions")
    )
    jumps = path[:-1][(steps <= 0) | (steps > 4)]
    taken = sum(
        n
        for at, n in zip(*np.unique(jumps, return_counts=True), strict=True)
        if not code[at].startswith("le")
    )
    # An instruction that a model lacks, such as IT on the M7, is charged one cycle.
    lengths = ends - starts
    return np.mean((cycles + lengths - counts) / lengths) + BRANCH_CYCLES[core] * taken / len(path)


def measure(sources, header, image, llvm, flags=(), cc=None):
    found = {}
    for built in dict.fromkeys(BUILT_FOR[core] for core in BRANCH_CYCLES):
        with tempfile.TemporaryDirectory() as scratch:
            firmware = build(sources, header, built, find_compiler(cc), Path(scratch), flags)
            code = listing(firmware, llvm)
            path = executed(firmware, image, code)
        for core in BRANCH_CYCLES:
            if BUILT_FOR[core] == built:
                found[core] = cycles_per_instruction(path, code, core, llvm)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path, help="small models: the lists are long")
    parser.add_argument(
        "--llvm", type=Path, default=Path(), help="where llvm-mca is, if not on PATH"
    )
    arguments = parser.parse_args()
    for folder in arguments.folders:
        library = Library.load(folder)
        source, header = (folder / name for name in library.source_names)
        image = extreme_images(library.program.graph)[-1].tobytes()
        found = measure([source], header, image, arguments.llvm)
        print(folder, *(f"{core} {value:.2f}" for core, value in found.items()), sep="  ")


if __name__ == "__main__":
    main()
