"""Running firmware under Unicorn, which has every core but those with Helium."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np
import unicorn
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import uclib

from omniflex_edge.cortexm.emulation.firmware import (
    GUARD_BYTES,
    HERE,
    IMAGE_ADDRESS,
    PAINT,
    STAGES,
    Execution,
    Firmware,
)
from omniflex_edge.cortexm.toolchain import host_library
from omniflex_edge.support.errors import CheckFailedError

_CPUS = {
    "cortex-m0plus": arm.UC_CPU_ARM_CORTEX_M0,
    "cortex-m3": arm.UC_CPU_ARM_CORTEX_M3,
    "cortex-m4": arm.UC_CPU_ARM_CORTEX_M4,
    "cortex-m7": arm.UC_CPU_ARM_CORTEX_M7,
    "cortex-m33": arm.UC_CPU_ARM_CORTEX_M33,
}
_PAGE = 4096


class _Tally(ctypes.Structure):
    """`tally_t` in counter.c."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("code", "stage_at", "known", "counts")),
        *((name, ctypes.c_uint32) for name in ("base", "halfwords", "stage")),
    )


class _Counter:
    """Counts one engine's instructions, by stage."""

    def __init__(self, engine: unicorn.Uc, firmware: Firmware) -> None:
        base = firmware.sections[".library"].address
        content = firmware.contents[base]
        code = np.frombuffer(content, np.uint16, len(content) // 2)
        stage_at = np.zeros(len(code), np.uint8)
        for name, symbol in firmware.symbols.items():
            for number, stage in enumerate(STAGES, start=1):
                if name.startswith(f"stage_{stage}"):
                    stage_at[(symbol.address - base) // 2] = number
        self.counts = np.zeros(len(STAGES), np.uint64)
        self._arrays = (code, stage_at, np.zeros(len(code), np.uint32), self.counts)
        self._tally = _Tally(*(array.ctypes.data for array in self._arrays), base, len(code), 0)
        # Unicorn's own hook_add takes only Python functions.
        status = uclib.uc_hook_add(
            engine._uch,
            ctypes.byref(ctypes.c_size_t()),
            unicorn.UC_HOOK_BLOCK,
            ctypes.cast(_hook().count_block, ctypes.c_void_p),
            ctypes.cast(ctypes.pointer(self._tally), ctypes.c_void_p),
            ctypes.c_uint64(1),
            ctypes.c_uint64(0),
        )
        if status:
            raise unicorn.UcError(status)


def run(
    firmware: Firmware, image: bytes, limit: int, progress: Callable[[int], object]
) -> Execution:
    """Classify `image` within `limit` instructions, telling `progress` of each batch done."""
    engine = load(firmware, image)
    counter = _Counter(engine, firmware)
    workspace, stack, logits = (firmware.symbols[n] for n in ("workspace", "stack", "logits"))
    stop = firmware.symbols["reset"].address
    for buffer in (workspace, stack):
        engine.mem_write(buffer.address, PAINT * buffer.size)
    for register, value in {
        arm.UC_ARM_REG_R0: IMAGE_ADDRESS,
        arm.UC_ARM_REG_R1: workspace.address,
        arm.UC_ARM_REG_R2: logits.address,
        arm.UC_ARM_REG_SP: stack.address + stack.size,
        arm.UC_ARM_REG_LR: stop | 1,
    }.items():
        engine.reg_write(register, value)

    # The engine has a thread of its own, so that this one can report, and answer Ctrl-C.
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(engine.emu_start, firmware.symbols[firmware.entry].address | 1, stop)
        try:
            done = 0
            finished = False
            while not finished and done <= limit:
                finished = bool(wait([job], timeout=0.2).done)
                done, before = int(counter.counts.sum()), done
                progress(done - before)
        finally:
            while not job.done():
                engine.emu_stop()
                wait([job], timeout=0.01)
    if error := job.exception():
        raise CheckFailedError(f"the C library crashed on an emulated {firmware.core}: {error}")
    if engine.reg_read(arm.UC_ARM_REG_PC) != stop:
        raise CheckFailedError(f"the C library did not return on an emulated {firmware.core}")
    guard = engine.mem_read(workspace.address + firmware.workspace_bytes, GUARD_BYTES)
    return Execution(
        answer=engine.reg_read(arm.UC_ARM_REG_R0),
        logits=np.frombuffer(engine.mem_read(*logits), "<i4").tolist(),
        stack_bytes=-(-len(engine.mem_read(*stack).lstrip(PAINT)) // 4) * 4,
        overran_workspace=guard != PAINT * GUARD_BYTES,
        stages=dict(zip(STAGES, counter.counts.tolist(), strict=True)),
    )


def load(firmware: Firmware, image: bytes) -> unicorn.Uc:
    """An engine with the firmware and the image in its memory."""
    engine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    engine.ctl_set_cpu_model(_CPUS[firmware.core])
    flash, ram = firmware.sections[".library"].address, firmware.sections[".buffers"].address
    ends = [address + size for address, size in firmware.sections.values()]
    for start, end, access in (
        (flash, max(end for end in ends if end < IMAGE_ADDRESS), unicorn.UC_PROT_EXEC),
        (IMAGE_ADDRESS, IMAGE_ADDRESS + len(image), 0),
        (ram, max(ends), unicorn.UC_PROT_WRITE),
    ):
        engine.mem_map(start, -(-(end - start) // _PAGE) * _PAGE, unicorn.UC_PROT_READ | access)
    for address, content in (firmware.contents | {IMAGE_ADDRESS: image}).items():
        engine.mem_write(address, content)
    return engine


@cache
def _hook() -> ctypes.CDLL:
    return ctypes.CDLL(str(host_library({"counter.c": (HERE / "counter.c").read_text()})))
