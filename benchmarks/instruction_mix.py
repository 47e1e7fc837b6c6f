"""Cycles per instruction of the C library on LLVM's model of a Cortex-M85, at zero wait states.

Cycles are not counted on that core, so `cortexm/latency.py` keeps a range, which rests on this.
QEMU lists every instruction that the library runs, and llvm-mca times stretches of that list with
branches free. It needs qemu-system-arm 7, and LLVM 18 or later.

    python benchmarks/instruction_mix.py BUNDLE/c... [--llvm FOLDER]
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from omniflex_edge.cortexm.emulation import with_qemu
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.emulation.measurement import extreme_images
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.firmware.library import Library

STRETCHES, STRETCH = 200, 500


def output(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def executed(firmware, image, code):
    """The address of each instruction that runs, in order."""
    blocks = []
    with_qemu.boot(firmware, image, 600, blocks.extend)
    return np.array(
        [at for start, size in blocks for at in range(start, start + size, 2) if at in code]
    )


def listing(firmware, llvm):
    """Each instruction's text by its address. Labels are lost, so every branch goes to `l`."""
    features = "--mattr=+mve.fp,+lob"
    text = output(llvm / "llvm-objdump", "-d", "--no-show-raw-insn", features, firmware.path)
    return {
        int(address, 16): re.sub(r"0x\w+ <.*", "l", line.partition("@")[0]).partition("<")[0]
        for address, line in re.findall(r"^\s*([0-9a-f]+):\s+(.*)", text, re.MULTILINE)
    }


def cycles_per_instruction(path, code, llvm):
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
    options = (
        "-mtriple=thumbv8.1m.main -mcpu=cortex-m85 -iterations=1 -call-latency=1 -all-views=false "
        "-summary-view -skip-unsupported-instructions=lack-sched"
    )
    report = output(llvm / "llvm-mca", *options.split(), text="l:\n" + "".join(regions))
    cycles, counts = (
        np.array(re.findall(rf"^{name}:\s+(\d+)", report, re.MULTILINE), int)
        for name in ("Total Cycles", "Instructions")
    )
    # An instruction that a model lacks is charged one cycle.
    lengths = ends - starts
    return np.mean((cycles + lengths - counts) / lengths)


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
        with tempfile.TemporaryDirectory() as scratch:
            call = library.info.task.CALL
            firmware = build(
                [source], header, "cortex-m55", find_compiler(), Path(scratch), (), call
            )
            code = listing(firmware, arguments.llvm)
            path = executed(firmware, image, code)
        print(folder, f"{cycles_per_instruction(path, code, arguments.llvm):.2f}")


if __name__ == "__main__":
    main()
