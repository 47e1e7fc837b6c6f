"""Checking and timing a library on a board, and setting the result beside the estimate."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from omniflex_edge.cortexm import latency
from omniflex_edge.cortexm.board.link import Link
from omniflex_edge.cortexm.board.results import BoardRun, Kernels, StageTime
from omniflex_edge.cortexm.board.session import Greeting, Inference, RunnerSession
from omniflex_edge.cortexm.cores import ISA, TRACED_CORES, Core, Isa
from omniflex_edge.cortexm.emulation import Measurement, measure
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.firmware.library import Library
from omniflex_edge.support.errors import CheckFailedError, InputError, UnavailableError
from omniflex_edge.support.progress import bar

_KERNELS: dict[int, Kernels] = {1: "portable", 2: "dsp", 3: "helium"}
_BEST_KERNELS: dict[Isa, Kernels] = {"scalar": "portable", "dsp": "dsp", "helium": "helium"}
_SPARE_STACK_BYTES = 512
_SLOWEST_CYCLES_PER_INSTRUCTION = 40
"""Enough for portable kernels that were not optimized, against the count of DSP ones."""
_SLOWEST_MHZ = 16
_FEWEST_TICKS = 100


@dataclass(frozen=True)
class BoardSubject:
    """What should be on the board."""

    folder: Path
    weights_id: str
    """Empty if that is not known. The outputs still tell."""
    images: Pixels


def run(link: Link, subject: BoardSubject, target: Target | None, cc: str | None) -> BoardRun:
    library = Library.load(subject.folder)
    answers, outputs = library.info.task.results(library.program, subject.images)
    session = RunnerSession(link)
    said = session.greeting
    _check_greeting(said, subject, outputs.shape[1], target)
    core = target.core if target else said.core
    mhz = said.cpu_hz / 1e6 or (target.mhz if target else None)
    count = measure(subject.folder, core or "cortex-m4", subject.images[:1], cc)
    # Helium takes a fifth of the instructions, and a build can lose it.
    bound = count
    if ISA[count.core] == "helium":
        bound = measure(subject.folder, "cortex-m4", subject.images[:1], cc)
    cycles = 2 * _SLOWEST_CYCLES_PER_INSTRUCTION * (bound.instructions or 0)
    seconds, paint = cycles / (1e6 * (mhz or _SLOWEST_MHZ)), count.stack_bytes + _SPARE_STACK_BYTES

    runs = []
    with bar("Running on the board", len(subject.images), " images") as progress:
        for image, answer, expected in zip(subject.images, answers, outputs, strict=True):
            runs.append(session.run(image.tobytes(), paint, seconds))
            _check_inference(runs[-1], answer, expected.tolist(), len(runs))
            progress.update()

    times = [1000 * each.ticks / said.timer_hz for each in runs]
    slowest = runs[times.index(max(times))]
    found = BoardRun(
        artifact=str(subject.folder),
        port=link.name,
        source="emulated" if said.emulated else "measured",
        weights_id=said.weights_id,
        target=target and target.name,
        core=core,
        mhz=mhz,
        kernels=_KERNELS[said.kernels],
        latency_ms=median(times),
        samples_ms=tuple(times),
        cycles=mhz and round(max(times) * mhz * 1000),
        stages=_stages(slowest, max(times), count if core else None),
        stack_bytes=max(each.stack_bytes for each in runs) or None,
        workspace_bytes=said.workspace_bytes,
    )
    if core:
        found = found.model_copy(update=_estimate(found, count, target))
    return found.model_copy(update={"notes": tuple(_notes(found, said, slowest.ticks, paint))})


def _check_greeting(
    said: Greeting, subject: BoardSubject, output_count: int, target: Target | None
) -> None:
    shape = (subject.images[0].size, output_count)
    if (
        not said.weights_id.startswith(subject.weights_id)
        or (said.input_bytes, said.output_count) != shape
    ):
        raise CheckFailedError(
            f"the board holds another model: its weights are {said.weights_id!r}, and those of "
            f"{subject.folder} are {subject.weights_id!r}. Build and flash the firmware again"
        )
    if target and said.core and said.core != target.core:
        # A core that was made without DSP or Helium is budgeted as the core below it.
        ours, theirs = (_BEST_KERNELS[ISA[core]] for core in (target.core, said.core))
        if not _KERNELS[said.kernels] == ours != theirs:
            raise InputError(f"the board has a {said.core}, but {target.name} has a {target.core}")
    if not said.timer_hz:
        raise UnavailableError("the firmware gives its timer_hz as 0: set it to the timer's rate")


def _check_inference(found: Inference, answer: int, outputs: list[int], number: int) -> None:
    if found.outputs != outputs or found.answer != answer:
        wrong = sum(ours != theirs for ours, theirs in zip(outputs, found.outputs, strict=True))
        raise CheckFailedError(
            f"on image {number}, {wrong} of the board's {len(outputs)} outputs differ from the "
            "integer reference's. If the weights were quantized again, flash the new library; "
            "if not, suspect the workspace's size and alignment, the stack, or the compiler"
        )
    if not found.ticks:
        raise UnavailableError(
            "the outputs are right, but the board's timer stood still. Some parts have no cycle "
            "counter, and some power it only for a debugger: give the runner another timer"
        )


def _stages(found: Inference, total_ms: float, count: Measurement | None) -> tuple[StageTime, ...]:
    """Reading the timer slows the run that times the stages, so it gives only their shares."""
    whole = sum(found.stages.values()) or 1
    return tuple(
        StageTime(
            name=name,
            ms=total_ms * ticks / whole,
            counted=count and (count.stage_cycles or count.stages).get(name),
        )
        for name, ticks in found.stages.items()
    )


def _estimate(found: BoardRun, count: Measurement, target: Target | None) -> dict[str, object]:
    counted = count.cycles if count.core in TRACED_CORES else count.instructions
    # Without a target, the range is that of any part with this core.
    part = target or _any_part(count.core)
    return {
        "counted": counted,
        "factor": found.cycles and counted and found.cycles / counted,
        "estimated_ms": found.mhz
        and latency.latency_ms(part, "c", count.instructions, count.cycles, found.mhz),
        "emulated_stack_bytes": count.stack_bytes,
    }


def _any_part(core: Core) -> Target:
    return Target(name=core, core=core, mhz=1, ram_bytes=2**20, flash_bytes=2**20)


def _notes(found: BoardRun, said: Greeting, ticks: int, paint_bytes: int) -> Iterator[str]:
    if said.emulated:
        yield "This ran on an emulator, whose clock says nothing of a real board's speed."
    elif found.core in TRACED_CORES and found.factor and found.factor < 0.9:
        yield "It took fewer cycles than the code can: check the firmware's timer_hz and cpu_hz."
    if found.core and found.kernels != (best := _BEST_KERNELS[ISA[found.core]]):
        yield (
            f"The firmware has the {found.kernels} kernels, and the estimate is for the {best} "
            "ones: check the compiler's -mcpu and -mfloat-abi."
        )
    if said.optimized_for in ("size", "none"):
        how = "for size" if said.optimized_for == "size" else "without optimization"
        yield f"The firmware was compiled {how}, and the estimate is for -O2."
    if not said.cpu_hz:
        yield (
            f"The firmware does not give its clock, so cycles assume {found.mhz:g} MHz."
            if found.mhz
            else "The firmware does not give its clock: set its cpu_hz, or name a --target."
        )
    if not found.core:
        yield "The processor is not one that was recognized: name a --target for an estimate."
    if ticks < _FEWEST_TICKS:
        yield f"The timer advanced only {ticks} times in a run, so these times are coarse."
    if (found.stack_bytes or 0) + 4 > paint_bytes:
        yield f"The stack went at least as deep as the {paint_bytes} bytes that were watched."
