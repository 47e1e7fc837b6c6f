"""The part that a model must fit: a shape's estimated cost there, and a library's emulated one."""

from dataclasses import dataclass, replace
from pathlib import Path

from omniflex_edge.backends.c.cost import estimate
from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.cortexm import gates
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetRow, Cost, make_row, with_converter
from omniflex_edge.cortexm.cores import ISA
from omniflex_edge.cortexm.emulation import camera, rows, with_qemu
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.cortexm.toolchain import find_compiler
from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.search.results import Footprint, Limits, Miss
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.units import format_size, format_time
from omniflex_edge.tasks import Classify, Detect
from omniflex_edge.tasks.detect.cost import with_decoding

SLACK = 0.03
"""For the error of an estimated latency."""
FIRMWARE_SHARE = 0.25
"""Of the RAM or flash, left for the rest of the firmware unless the user sets that limit."""


@dataclass(frozen=True)
class Board:
    target: Target
    options: BudgetOptions
    gates: gates.Gates
    cc: str | None = None
    frame: camera.Frame | None = None
    converter: BudgetRow | None = None
    """The camera converter's cost, which every model's then includes."""

    def converting(self, prepared: Preprocessing, optimize: Optimize | None) -> "Board":
        """Counting the conversion of its `frame`, if it has one, to such an input."""
        if self.frame is None:
            return self
        converter = camera.Converter.generated("the dataset", prepared, optimize or "balanced")
        (cost,) = camera.budget(converter, self.frame, [self.target], self.options, self.cc)
        return replace(self, converter=cost)

    def check_tools(self) -> None:
        """Fail before any training, if its result could not be confirmed."""
        find_compiler(self.cc)
        if ISA[self.target.core] == "helium" and with_qemu.executable() is None:
            raise UnavailableError(
                f"confirming a model's cost on {self.target.core} needs qemu-system-arm, "
                "which is not installed"
            )

    @property
    def limits(self) -> Limits:
        def tighter(room: int, allowed: int | None) -> int:
            return int(room * (1 - FIRMWARE_SHARE)) if allowed is None else min(room, allowed)

        return Limits(
            ram_bytes=tighter(self.target.ram_bytes, self.gates.max_ram),
            flash_bytes=tighter(self.target.flash_bytes, self.gates.max_flash),
            latency_ms=self.gates.max_latency_ms,
            mhz=self.options.mhz or self.target.mhz,
            frame=self.converter.frame if self.converter else None,
        )

    def estimate(self, spec: ModelSpec) -> Footprint:
        task = Detect if spec.cells else Classify
        found = estimate(spec.folded_graph, self.target.core, task.INTERFACE)
        if spec.cells:
            found = with_decoding(found, spec.tokens, spec.classes)
        cost = Cost(
            artifact="",
            engine="c",
            ram_bytes=found.ram_bytes,
            flash_bytes=found.flash_bytes,
            instructions=found.instructions,
            cycles=found.cycles,
            rereads=found.rereads,
            source="estimated",
        )
        return footprint(self._from_frame(make_row(cost, self.target, self.options)))

    def emulate(self, library: Path, images: Pixels) -> BudgetRow:
        """The row that `budget` would give for a `c/` folder."""
        (row,) = rows.budget(library, images, [self.target], self.options, self.cc).rows
        return self._from_frame(row)

    def _from_frame(self, row: BudgetRow) -> BudgetRow:
        return with_converter(row, self.converter) if self.converter else row

    def shares(self, cost: Footprint, slack: float = 0.0) -> dict[str, float]:
        """What `cost` takes of each limit, were it slower by the share `slack`."""
        limits = self.limits
        shares = {
            "RAM": cost.ram_bytes / max(limits.ram_bytes, 1),
            "flash": cost.flash_bytes / max(limits.flash_bytes, 1),
        }
        if limits.latency_ms is not None:
            shares["latency"] = cost.latency_ms[1] * (1 + slack) / max(limits.latency_ms, 1e-9)
        return shares

    def load(self, cost: Footprint, slack: float = 0.0) -> float:
        return max(self.shares(cost, slack).values())

    def miss(self, spec: ModelSpec, cost: Footprint) -> Miss | None:
        limits = self.limits
        reasons = [
            f"{name} is {format_size(need)}, over the limit of {format_size(room)} "
            f"by {format_size(need - room)}"
            for name, need, room in (
                ("RAM", cost.ram_bytes, limits.ram_bytes),
                ("flash", cost.flash_bytes, limits.flash_bytes),
            )
            if need > room
        ]
        slow = cost.latency_ms[1]
        if limits.latency_ms is not None and slow > limits.latency_ms:
            reasons.append(
                f"latency is up to {format_time(slow)}, over the limit of "
                f"{format_time(limits.latency_ms)} by {format_time(slow - limits.latency_ms)}"
            )
        return Miss(spec=spec, cost=cost, reasons=tuple(reasons)) if reasons else None


def footprint(row: BudgetRow) -> Footprint:
    return Footprint.model_validate(row.model_dump() | {"source": row.sources.instructions})
