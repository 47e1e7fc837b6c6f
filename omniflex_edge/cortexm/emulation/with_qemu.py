"""Running Helium firmware under QEMU. The guest gets a UART and nothing else of the host."""

import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from omniflex_edge.cortexm.emulation.firmware import IMAGE_ADDRESS, Execution, Firmware
from omniflex_edge.cortexm.emulation.trace import Tracer
from omniflex_edge.jobs.process import stopped_after, time_limit
from omniflex_edge.support.errors import CheckFailedError, UnavailableError

_MACHINE = (
    "-M mps3-an547 -nodefaults -nic none -display none -monitor none -no-reboot "
    "-serial file:uart.txt -kernel firmware.elf "
    f"-device loader,file=image.bin,addr={IMAGE_ADDRESS:#x},force-raw=on"
)
# A block is translated, with a mark for each instruction, just before it first runs. One that is
# stopped did not run after all.
_EVENT = re.compile(rb"^(?:Trace \d+: (\w+) \[\w+/(\w+)/|(OP:| ---- |Stopped ex))", re.MULTILINE)
_CHUNK_BYTES = 2**18
_SLOWEST_INSTRUCTIONS_PER_S = 1e6
_REPORT_WORDS = 3

Blocks = list[tuple[int, int]]
"""Addresses and sizes."""


def executable() -> str | None:
    return shutil.which("qemu-system-arm")


def run(
    firmware: Firmware, image: bytes, limit: int, progress: Callable[[int], object]
) -> Execution:
    """Run `image` within `limit` instructions, telling `progress` of each batch done."""
    base = firmware.sections[".library"].address
    tracer = Tracer(base, firmware.contents[base], firmware.functions)

    def follow(blocks: Blocks) -> None:
        before = tracer.instructions
        tracer.add(blocks)
        progress(tracer.instructions - before)
        if tracer.instructions > limit:
            raise CheckFailedError(f"the C library did not return on an emulated {firmware.core}")

    seconds = time_limit() / 10 + limit / _SLOWEST_INSTRUCTIONS_PER_S
    stack_bytes, guard, answer, *outputs = boot(firmware, image, seconds, follow)
    return Execution(answer, outputs, stack_bytes, bool(guard), tracer.trace())


def boot(
    firmware: Firmware, image: bytes, seconds: float, follow: Callable[[Blocks], object]
) -> list[int]:
    """The words that harness.c sends. `follow` is told of the library's blocks as they run."""
    start, size = firmware.sections[".library"]
    log = f"-d op,exec,nochain -dfilter {start}+{size}"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(firmware.path, folder / "firmware.elf")
        (folder / "image.bin").write_bytes(image)
        with subprocess.Popen(
            [str(executable()), *_MACHINE.split(), *log.split()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=folder,
        ) as qemu:
            assert qemu.stderr
            watchdog = threading.Timer(min(seconds, threading.TIMEOUT_MAX), qemu.kill)
            watchdog.start()
            try:
                opening = b"".join(qemu.stderr.readline() for _ in range(3))
                for blocks in _blocks(opening, qemu.stderr, start, firmware.contents[start]):
                    follow(blocks)
                failed, late = qemu.wait(), watchdog.finished.is_set()
            finally:
                watchdog.cancel()
                qemu.kill()
        if failed and late:
            raise CheckFailedError(
                f"the C library did not return under QEMU, which {stopped_after(seconds)}"
            )
        if failed:
            raise UnavailableError(
                "QEMU could not run Helium code (version 7 or later can): "
                + opening.decode(errors="replace")[:400].strip()
            )
        with (folder / "uart.txt").open(errors="replace") as uart:
            lines = uart.read(2**16 + 9 * firmware.output_count).split()
    try:
        words = np.frombuffer(bytes.fromhex("".join(lines)), ">i4").tolist()
    except ValueError:
        words = []
    if len(words) != _REPORT_WORDS + firmware.output_count:
        raise CheckFailedError(f"the C library crashed on an emulated {firmware.core}")
    return words


def _blocks(opening: bytes, log: IO[bytes], base: int, code: bytes) -> Iterator[Blocks]:
    known: dict[bytes, tuple[int, int]] = {}  # by where QEMU keeps each translation
    blocks, marks = Blocks(), 0
    while text := opening + log.read(_CHUNK_BYTES) + log.readline():
        opening = b""
        for translation, address, event in _EVENT.findall(text):
            if translation and marks:
                at = end = int(address, 16) - base
                for _ in range(marks):
                    end += 4 if code[end + 1 : end + 2] >= b"\xe8" else 2
                known[translation], marks = (base + at, end - at), 0
            if translation:
                blocks.append(known[translation])
            elif event.startswith(b"Stopped"):
                del blocks[-1:]
            else:
                marks = 0 if event == b"OP:" else marks + 1
        yield blocks[:-1]
        blocks = blocks[-1:]
    yield blocks
