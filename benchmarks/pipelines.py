"""Our counts for Cortex-M7 and M55 against llvm-mca's, in the functions where the time goes.

    python benchmarks/pipelines.py BUNDLE/c... [--llvm-mca llvm-mca-19]

Both time each block of code as a loop, with branches free. Blocks count as often as they ran, and
are summed for each function that takes 2% of a run. llvm-mca gives a load or store of many
registers one cycle, so it is shown them two at a time. Exits 1 if a function differs by over 10%.
It needs qemu-system-arm 7, and LLVM 18 or later.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from omniflex_edge.cortexm import cycles
from omniflex_edge.cortexm.emulation.firmware import build
from omniflex_edge.cortexm.emulation.measurement import build_flags, emulate, extreme_images
from omniflex_edge.cortexm.instructions import decode
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.firmware.library import Library
from omniflex_edge.reports.tables import Table, to_terminal

HOT_SHARE, TOLERANCE, TURNS = 0.02, 0.1, 50
TRIPLES = {"cortex-m7": "thumbv7em", "cortex-m55": "thumbv8.1m.main"}
MANY = re.compile(
    r"(?P<kind>ldm|stm|push|pop)(db)?(\.w)?\s+(?P<base>\w+)?!?,? ?\{(?P<registers>.*)\}"
)


class Block(NamedTuple):
    function: str
    code: bytes
    times: int
    ours: int
    """Cycles for one turn."""


class Function(NamedTuple):
    name: str
    share: float
    ours: float
    theirs: float

    @property
    def difference(self):
        return self.ours / self.theirs - 1


def output(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    return done.stdout if not done.returncode else sys.exit(done.stderr)


def blocks_of(folder, core):
    """Every block that runs on an image of noise."""
    library, (processor, flags) = Library.load(folder), build_flags(core)
    source, header = (folder / name for name in library.source_names)
    graph, call = library.program.graph, library.info.task.CALL
    with tempfile.TemporaryDirectory() as scratch:
        firmware = build([source], header, processor, find_compiler(), Path(scratch), flags, call)
        trace = emulate(firmware, extreme_images(graph)[-1].tobytes(), graph).trace
    times = Counter()
    for visit in trace.visits:
        times[visit.function, visit.code] += visit.times
    found = []
    for (function, code), count in times.items():
        block = decode(code)
        ours = cycles.count(core, block, block * 2, taken=block[-1].unit == "loop")
        found.append(Block(function, code, count, ours))
    return found


def disassemble(code, core, mca):
    tool = Path(mca).with_name(Path(mca).name.replace("llvm-mca", "llvm-mc"))
    options = "--disassemble", f"-triple={TRIPLES[core]}", f"-mcpu={core}"
    lines = output(tool, *options, text=" ".join(map(hex, code))).splitlines()
    return [line.partition("@")[0].strip() for line in lines if not line.strip().startswith(".")]


def without_it(lines):
    """LLVM's M7 has no timing for IT, so a move takes its slot, and what follows always runs."""
    conditional = 0
    for line in lines:
        if block := re.match(r"i(t[te]*)\s", line):
            conditional = len(block[1])
            yield "mov sp, sp"
        else:
            yield re.sub(r"^([a-z0-9]+)[a-z]{2}\b", r"\1", line) if conditional > 0 else line
            conditional -= 1


def for_mca(line):
    if many := MANY.fullmatch(line):
        kind, base = "ldr" if many["kind"] in ("ldm", "pop") else "str", many["base"] or "sp"
        registers = many["registers"].replace("pc", "lr").split(", ")
        # The base register goes last, so that every pair's address is the same.
        registers.sort(key=lambda register: register == base)
        pairs = (registers[first : first + 2] for first in range(0, len(registers), 2))
        return "\n".join(
            f"{kind}{'d' * (len(two) - 1)} {', '.join(two)}, [{base}]" for two in pairs
        )
    line = re.sub(r"^dls\S*", "mvn.w", line)  # which starts a loop, and has no timing
    line = re.sub(r"^bl\s", "b.w ", line)  # a call would count as 100 cycles
    return re.sub(
        r"^((?:b(?!ic|f[ic])(?:[a-z]{2})?(?:\.w)?|cbn?z|le|letp|wls\S*)\s[^#]*)#.*", r"\1l", line
    )


def llvm_cycles(blocks, core, mca):
    """A block in which it can time nothing, such as a lone loop end, takes no cycles."""
    regions = (
        f"# LLVM-MCA-BEGIN {number}\n"
        + "\n".join(map(for_mca, without_it(disassemble(block.code, core, mca))))
        + "\n# LLVM-MCA-END\n"
        for number, block in enumerate(blocks)
    )
    options = (
        f"-mtriple={TRIPLES[core]} -mcpu={core} -iterations={TURNS} -all-views=false -summary-view "
        "-skip-unsupported-instructions=lack-sched"
    )
    report = output(mca, *options.split(), text="l:\n" + "".join(regions))
    totals = dict(
        re.findall(r"Code Region - (\d+)\s+Iter.*\sInstr.*\sTotal Cycles:\s+(\d+)", report)
    )
    return [int(totals.get(str(number), 0)) / TURNS for number in range(len(blocks))]


def compare(blocks, core, mca):
    """The hot functions, the slowest first."""
    ours, theirs = Counter(), Counter()
    for block in blocks:
        ours[block.function] += block.times * block.ours
    hot = {name: count for name, count in ours.most_common() if count >= HOT_SHARE * ours.total()}
    blocks = [block for block in blocks if block.function in hot]
    for block, each in zip(blocks, llvm_cycles(blocks, core, mca), strict=True):
        theirs[block.function] += block.times * each
    return [Function(name, n / ours.total(), n, theirs[name]) for name, n in hot.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--llvm-mca", default="llvm-mca", help="llvm-mc must lie beside it")
    arguments, rows, worst = parser.parse_args(), [], 0.0
    for folder in arguments.folders:
        for core in ("cortex-m7", "cortex-m55"):
            blocks = blocks_of(folder, core)
            for each in compare(blocks, core, arguments.llvm_mca):
                worst = max(worst, abs(each.difference))
                counts = f"{each.ours:,.0f}", f"{each.theirs:,.0f}", f"{each.difference:+.1%}"
                rows.append((str(folder), core, each.name, f"{each.share:.0%}", *counts))
    columns = ("library", "core", "function", ">share", ">ours", ">llvm-mca", ">difference")
    print(to_terminal([Table("Cycles in the hot functions", columns, rows)]))
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
