"""A model's cost set against a part: the rows of a budget, whichever engine runs the model."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from omniflex_edge.backends.c.traffic import Reread
from omniflex_edge.cortexm import flash, latency
from omniflex_edge.cortexm.cores import Core, Engine
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.support.documents import Document, Record, Source
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.units import format_size

Kind = Literal["unsupported", "custom", "float", "dynamic", "wrong-output", "no-cost", "no-memory"]
_DOES_NOT_RUN = "does not run"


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
    """Where the figures come from."""
    cycles: int | None = None
    """At zero wait states. Known on `CYCLE_CORES`, and for the C library on `TRACED_CORES`."""
    rereads: tuple[Reread, ...] = ()
    arena_bytes: int | None = None
    stages: dict[str, int] = Field(default_factory=dict)
    """Instructions by stage of the model."""
    stage_cycles: dict[str, int] = Field(default_factory=dict)
    runs: bool = True
    """False if the engine would refuse the model."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class BudgetOptions:
    """What the application keeps for itself, and the clock if it is not the part's own."""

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
    max_mhz: float | None = None
    """The target's fastest clock."""
    fits: bool | None
    """Whether the engine runs the model within the RAM and flash that are available."""
    verdict: str
    """The same in words, with the shortfall and any gates that the row fails."""
    ram_bytes: int | None
    arena_bytes: int | None
    flash_bytes: int | None
    instructions: int | None
    cycles: int | None = None
    """One inference at zero wait states, from the same source as `instructions`."""
    latency_ms: tuple[float, float] | None
    flash_ms: tuple[float, float] | None = None
    """The time to read external flash, which `latency_ms` includes. None for internal flash."""
    latency_basis: str = ""
    """The factor that turns the count into `latency_ms`, and where it comes from."""
    ram_available_bytes: int
    flash_available_bytes: int
    board_backed: bool
    """Whether times from real boards stand behind that factor."""
    sources: Sources
    stages: dict[str, int] = Field(default_factory=dict)
    """Instructions."""
    stage_cycles: dict[str, int] = Field(default_factory=dict)
    frame: str | None = None
    """The camera's frame whose conversion the figures include, such as `320x240:rgb565-le`."""
    notes: tuple[str, ...] = ()


class OperatorDetail(Record):
    name: str
    dtype: str
    output_shape: tuple[int, ...]
    macs: int | None
    parameters: int
    live_bytes: int
    """The tensors that exist while it runs, without the kernel's scratch."""
    instructions: dict[Core, int | None]


class ModelDetail(Record):
    """A .tflite file, operator by operator."""

    artifact: str
    file_bytes: int
    macs: int | None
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
    room = max(target.flash_bytes - options.reserve_flash, 0)
    fits, verdict = _verdict(cost, ram, room) if cost.runs else (False, _DOES_NOT_RUN)
    factor = latency.factor(target, cost.engine)
    time = latency.latency_ms(target, cost.engine, cost.instructions, cost.cycles, mhz)
    flash_ms = None
    if time and (cache := flash.cache_of(target)):
        flash_ms = flash.read_ms(cache, cost.flash_bytes or 0, cost.rereads, mhz)
        bare_ms = (cost.cycles or 0) / (mhz * 1000)
        time = latency.with_flash(target, cost.engine, time, flash_ms, bare_ms)

    def source(figure: int | None) -> Source:
        return "unknown" if figure is None else cost.source

    return BudgetRow(
        artifact=cost.artifact,
        engine=cost.engine,
        target=target.name,
        core=target.core,
        mhz=mhz,
        max_mhz=target.fastest_mhz,
        fits=fits,
        verdict=verdict,
        ram_bytes=cost.ram_bytes,
        arena_bytes=cost.arena_bytes,
        flash_bytes=cost.flash_bytes,
        instructions=cost.instructions,
        cycles=cost.cycles,
        latency_ms=time,
        flash_ms=flash_ms,
        latency_basis=str(factor),
        ram_available_bytes=ram,
        flash_available_bytes=room,
        board_backed=factor.board_backed,
        sources=Sources(
            ram=source(cost.ram_bytes),
            flash=source(cost.flash_bytes),
            instructions=source(cost.instructions),
            latency="estimated" if time else "unknown",
        ),
        stages=cost.stages,
        stage_cycles=cost.stage_cycles,
        notes=(*cost.notes, *(_timing_notes(target, cost.engine, mhz) if time else ())),
    )


def with_converter(row: BudgetRow, converter: BudgetRow) -> BudgetRow:
    """From frame to answer: a model's row plus its converter's on the same target."""
    sums: dict[str, object] = {"frame": converter.frame, "notes": (*row.notes, *converter.notes)}
    for figure in ("ram_bytes", "flash_bytes", "instructions", "cycles"):
        both = getattr(row, figure), getattr(converter, figure)
        sums[figure] = None if None in both else sum(both)
    for figure in ("latency_ms", "flash_ms"):
        if getattr(row, figure) and getattr(converter, figure):
            sums[figure] = tuple(
                map(operator.add, getattr(row, figure), getattr(converter, figure))
            )
    if row.stages:
        sums["stages"] = {"camera": converter.instructions} | row.stages
    if row.stage_cycles:
        sums["stage_cycles"] = {"camera": converter.cycles} | row.stage_cycles
    whole = row.model_copy(update=sums)
    if row.verdict == _DOES_NOT_RUN:
        return whole
    fits, verdict = _verdict(whole, row.ram_available_bytes, row.flash_available_bytes)
    return whole.model_copy(update={"fits": fits, "verdict": verdict})


def _verdict(cost: Cost | BudgetRow, ram: int, rom: int) -> tuple[bool | None, str]:
    needs = (("RAM", cost.ram_bytes, ram), ("flash", cost.flash_bytes, rom))
    over = [
        f"{name} over by {format_size(need - room)}"
        for name, need, room in needs
        if need is not None and need > room
    ]
    if over:
        return False, ", ".join(over)
    unknown = [name for name, need, _ in needs if need is None]
    return (None, f"{' and '.join(unknown)} unknown") if unknown else (True, "fits")


def _timing_notes(target: Target, engine: Engine, mhz: float) -> Iterator[str]:
    factor, fastest = latency.factor(target, engine), target.fastest_mhz
    if engine == "c" and target.measured:
        yield f"the latency on {target.name} is {factor}"
        if mhz != target.measured.mhz:
            yield f"wait states at {mhz:g} MHz may differ from those of that run on {target.name}"
    elif not factor.board_backed:
        yield f"no board figure backs the latency range on {target.core}"
    if cache := flash.cache_of(target):
        assumed = "" if target.flash_cache else ", which is assumed: give its flash_cache"
        yield (
            f"{target.name} runs from external flash: its latency includes reading that through a "
            f"cache of {format_size(cache.size)}{assumed}"
        )
    if mhz > fastest:
        yield f"{mhz:g} MHz is above the {fastest:g} MHz listed for {target.name}"
    elif mhz == target.mhz < fastest:
        yield (
            f"{target.name} runs at {mhz:g} MHz unless firmware raises that: "
            f"if yours does, give --clock, up to {fastest:g}"
        )
