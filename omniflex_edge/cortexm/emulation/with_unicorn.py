"""Running firmware under Unicorn, which has every core but those with Helium."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import unicorn
from unicorn import arm_const as arm

from omniflex_edge.cortexm.emulation.firmware import (
    GUARD_BYTES,
    IMAGE_ADDRESS,
    PAINT,
    Execution,
    Firmware,
)
from omniflex_edge.cortexm.emulation.trace import Tracer
from omniflex_edge.support.errors import CheckFailedError

_CPUS = {
    "cortex-m0plus": arm.UC_CPU_ARM_CORTEX_M0,
    "cortex-m3": arm.UC_CPU_ARM_CORTEX_M3,
    "cortex-m4": arm.UC_CPU_ARM_CORTEX_M4,
    "cortex-m7": arm.UC_CPU_ARM_CORTEX_M7,
    "cortex-m33": arm.UC_CPU_ARM_CORTEX_M33,
}
_PAGE = 4096


def run(
    firmware: Firmware, image: bytes, limit: int, progress: Callable[[int], object]
) -> Execution:
    """Classify `image` within `limit` instructions, telling `progress` of each batch done."""
    engine = load(firmware, image)
    base = firmware.sections[".library"].address
    tracer = Tracer(base, firmware.contents[base], firmware.functions)
    tracer.watch(engine)
    workspace, stack, outputs = (firmware.symbols[n] for n in ("workspace", "stack", "outputs"))
    stop = firmware.symbols["reset"].address

    # The engine has a thread of its own, so that this one can report, and answer Ctrl-C.
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(engine.emu_start, firmware.symbols[firmware.entry].address | 1, stop)
        try:
            done = 0
            finished = False
            while not finished and done <= limit:
                finished = bool(wait([job], timeout=0.2).done)
                done, before = tracer.instructions, done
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
        outputs=np.frombuffer(engine.mem_read(*outputs), firmware.output_type).tolist(),
        stack_bytes=-(-len(engine.mem_read(*stack).lstrip(PAINT)) // 4) * 4,
        overran_workspace=guard != PAINT * GUARD_BYTES,
        trace=tracer.trace(),
    )


def load(firmware: Firmware, image: bytes) -> unicorn.Uc:
    """An engine with the firmware and the image in its memory, and ready for the entry's call."""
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
    workspace, stack, outputs = (firmware.symbols[n] for n in ("workspace", "stack", "outputs"))
    for buffer in (workspace, stack):
        engine.mem_write(buffer.address, PAINT * buffer.size)
    for register, value in {
        arm.UC_ARM_REG_R0: IMAGE_ADDRESS,
        arm.UC_ARM_REG_R1: workspace.address,
        arm.UC_ARM_REG_R2: outputs.address,
        arm.UC_ARM_REG_SP: stack.address + stack.size,
        arm.UC_ARM_REG_LR: firmware.symbols["reset"].address | 1,
    }.items():
        engine.reg_write(register, value)
    return engine
