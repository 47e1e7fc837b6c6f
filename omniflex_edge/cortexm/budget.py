"""A model's cost set against a part: the rows of a budget, whichever engine runs the model."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from omniflex_edge.cortexm.cores import TIMING, Core, latency_ms
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.support.documents import Document, Record, Source
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.units import format_size

Engine = Literal["tflm", "c"]
Kind = Literal["unsupported", "custom", "float", "dynamic", "wrong-output", "no-cost", "no-memory"]


class Problem(Record):
    """Something that a reader of the budget must know. Only `unsupported` stops the model."""

    kind: Kind
    message: str
    operators: tuple[int, ...] = ()
    """Places in the graph, from 0."""


class Cost(Record):
    """What one artifact needs on one core. None means unknown."""

    artifact: str
    engine: Engine
    ram_bytes: int | None
    """All of it: working memory, the input image and the stack."""
    flash_bytes: int | None
    instructions: int | None
    source: Source
    """Where those three figures come from."""
    cycles: int | None = None
    """At zero wait states. Known only on `CYCLE_CORES`."""
    arena_bytes: int | None = None
    stages: dict[str, int] = Field(default_factory=dict)
    """Instructions by stage of the model."""
    stage_cycles: dict[str, int] = Field(default_factory=dict)
    runs: bool = True
    """False if the engine would refuse the model."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class BudgetOptions:
    """What the application keeps for itself, and the clock if it is not the part's fastest."""

    reserve_ram: int = 0
    reserve_flash: int = 0
    mhz: float | None = None

    def __post_init__(self) -> None:
        if min(self.reserve_ram, self.reserve_flash) < 0:
            raise InputError("reserved RAM and flash cannot be negative")
        if self.mhz is not None and not 0.001 <= self.mhz <= 10_000:
            raise InputError(f"a clock of {self.mhz:g} MHz is not between 0.001 and 10,000")


class Sources(Record):
    ram: Source
    flash: Source
    instructions: Source
    latency: Source


class BudgetRow(Record):
    """One artifact on one target. None means unknown."""

    artifact: str
    engine: Engine
    target: str
    core: Core
    mhz: float
    fits: bool | None
    """Whether the engine runs the model within the RAM and flash that are available."""
    verdict: str
    """The same in words, with the shortfall."""
    ram_bytes: int | None
    arena_bytes: int | None
    flash_bytes: int | None
    instructions: int | None
    latency_ms: tuple[float, float] | None
    ram_available_bytes: int
    flash_available_bytes: int
    board_backed: bool
    """Whether times from real boards stand behind this core's cycles per instruction."""
    sources: Sources
    stages: dict[str, int] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()


class OperatorDetail(Record):
    name: str
    dtype: str
    output_shape: tuple[int, ...]
    macs: int
    parameters: int
    live_bytes: int
    """The tensors that exist while it runs, without the kernel's scratch."""
    instructions: dict[Core, int | None]


class ModelDetail(Record):
    """A .tflite file, operator by operator."""

    artifact: str
    file_bytes: int
    macs: int
    parameters: int
    peak_live_bytes: int
    instructions: dict[Core, int | None]
    operators: tuple[OperatorDetail, ...]
    problems: tuple[Problem, ...]


class BudgetReport(Document):
    KIND = "budget report"

    rows: tuple[BudgetRow, ...]
    models: tuple[ModelDetail, ...] = ()


def make_row(cost: Cost, target: Target, options: BudgetOptions | None = None) -> BudgetRow:
    """Set `cost`, which must be for the target's core, against what the target has."""
    options = options or BudgetOptions()
    mhz = options.mhz or target.mhz
    ram = max(target.ram_bytes - options.reserve_ram, 0)
    flash = max(target.flash_bytes - options.reserve_flash, 0)
    fits, verdict = _verdict(cost, ram, flash)
    timed = cost.instructions is not None

    def source(figure: int | None) -> Source:
        return "unknown" if figure is None else cost.source

    return BudgetRow(
        artifact=cost.artifact,
        engine=cost.engine,
        target=target.name,
        core=target.core,
        mhz=mhz,
        fits=fits,
        verdict=verdict,
        ram_bytes=cost.ram_bytes,
        arena_bytes=cost.arena_bytes,
        flash_bytes=cost.flash_bytes,
        instructions=cost.instructions,
        latency_ms=None
        if cost.instructions is None
        else latency_ms(target.core, cost.instructions, mhz),
        ram_available_bytes=ram,
        flash_available_bytes=flash,
        board_backed=TIMING[target.core].board_backed,
        sources=Sources(
            ram=source(cost.ram_bytes),
            flash=source(cost.flash_bytes),
            instructions=source(cost.instructions),
            latency="estimated" if timed else "unknown",
        ),
        stages=cost.stages,
        notes=cost.notes + (_timing_notes(target, mhz) if timed else ()),
    )


def _verdict(cost: Cost, ram: int, flash: int) -> tuple[bool | None, str]:
    if not cost.runs:
        return False, "does not run"
    needs = (("RAM", cost.ram_bytes, ram), ("flash", cost.flash_bytes, flash))
    over = [
        f"{name} over by {format_size(need - room)}"
        for name, need, room in needs
        if need is not None and need > room
    ]
    if over:
        return False, ", ".join(over)
    unknown = [name for name, need, _ in needs if need is None]
    return (None, f"{' and '.join(unknown)} unknown") if unknown else (True, "fits")


def _timing_notes(target: Target, mhz: float) -> tuple[str, ...]:
    timing, notes = TIMING[target.core], []
    if not timing.board_backed:
        notes.append(
            f"no board figure backs the latency range on {target.core}: it rests on {timing.basis}"
        )
    if target.external_flash:
        notes.append(
            f"{target.name} runs from external flash: cache misses can make it slower still"
        )
    if mhz > target.mhz:
        notes.append(f"{mhz:g} MHz is above the {target.mhz:g} MHz listed for {target.name}")
    return tuple(notes)
