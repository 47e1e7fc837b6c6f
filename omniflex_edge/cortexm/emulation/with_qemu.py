"""Running Helium firmware under QEMU. The guest gets a UART and nothing else of the host."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omniflex_edge.cortexm.emulation.firmware import IMAGE_ADDRESS, Execution, Firmware
from omniflex_edge.cortexm.stages import UNSTAGED, stage_of
from omniflex_edge.jobs import tools
from omniflex_edge.jobs.process import stopped_after, time_limit
from omniflex_edge.support.errors import CheckFailedError, UnavailableError

STAGE_HOOK = (
    "-DOMNIFLEX_STAGE(n)="
    "do { extern void enter_stage(const char *); enter_stage(__func__); } while (0)"
)
"""The compiler flag for the second build that `run` takes."""

_MACHINE = (
    "-M mps3-an547 -nodefaults -nic none -display none -monitor none -no-reboot "
    "-icount shift=7,sleep=off,align=off -serial file:uart.txt -kernel firmware.elf "
    f"-device loader,file=image.bin,addr={IMAGE_ADDRESS:#x},force-raw=on"
)
_LOOP_INSTRUCTIONS = 10**6  # what the harness times, to calibrate the clock
_HOOK_INSTRUCTIONS = 8  # about what a call of the hook adds to a stage
_SLOWEST_INSTRUCTIONS_PER_S = 2e7


class _Report(NamedTuple):
    """The first words that harness.c sends."""

    loop_ticks: int
    ticks: int
    stack_bytes: int
    guard: int
    answer: int
    stage_count: int


def executable() -> str | None:
    return shutil.which("qemu-system-arm")


def run(firmware: Firmware, staged: Firmware | None, image: bytes, limit: int) -> Execution:
    """Count `firmware`'s instructions, and share them among stages as `staged` spends them.

    Without `staged`, all count as one stage, and the run must be shorter than 1.6 billion.
    """
    report, visits, outputs = boot(firmware, image, limit)
    if staged:
        _, visits, _ = boot(staged, image, limit)
    per_instruction = report.loop_ticks / _LOOP_INSTRUCTIONS
    stages = Counter({UNSTAGED: round(report.ticks / per_instruction)})
    if staged and len(visits):
        ticks = visits[:, 2] + visits[:, 3] * 2.0**32
        # The 32-bit clock wraps on a long run. The stages' sum says how often.
        wraps = round((ticks.sum() - report.ticks) / 2**32)
        total = round((report.ticks + wraps * 2**32) / per_instruction)
        shares = np.maximum(ticks / per_instruction - _HOOK_INSTRUCTIONS * visits[:, 1], 0)
        counts = np.diff(np.round(np.cumsum(shares) / shares.sum() * total), prepend=0)
        stages.clear()
        for function, count in zip(visits[:, 0].tolist(), counts, strict=True):
            stages[stage_of(staged.text_at(function)) or UNSTAGED] += int(count)
    return Execution(report.answer, outputs, report.stack_bytes, bool(report.guard), dict(stages))


def boot(
    firmware: Firmware, image: bytes, limit: int, flags: Sequence[str] = ()
) -> tuple[_Report, np.ndarray, list[int]]:
    """What the harness sends: its report, four words for each stage, and the outputs."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(firmware.path, folder / "firmware.elf")
        (folder / "image.bin").write_bytes(image)
        seconds = time_limit() / 10 + limit / _SLOWEST_INSTRUCTIONS_PER_S
        try:
            done = tools.run([str(executable()), *_MACHINE.split(), *flags], seconds, cwd=folder)
        except TimeoutError:
            raise CheckFailedError(
                f"the C library did not return under QEMU, which {stopped_after(seconds)}"
            ) from None
        if done.returncode:
            raise UnavailableError(
                f"QEMU could not run Helium code (version 7 or later can): {done.stderr[:400]}"
            )
        with (folder / "uart.txt").open(errors="replace") as uart:
            lines = uart.read(2**16 + 9 * firmware.output_count).split()
    try:
        words = np.frombuffer(bytes.fromhex("".join(lines)), ">u4").astype(np.int64)
    except ValueError:
        words = np.zeros(0, np.int64)
    first = len(_Report._fields)
    second = first + 4 * int(words[first - 1 : first].sum())
    if len(words) != second + firmware.output_count:
        raise CheckFailedError(f"the C library crashed on an emulated {firmware.core}")
    outputs = words[second:].astype(np.int32).tolist()
    return _Report(*words[:first].tolist()), words[first:second].reshape(-1, 4), outputs
