"""Checks that fail a build: fixed limits, and growth since an earlier report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, Literal

from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow, Engine
from omniflex_edge.support.documents import Record
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.units import format_count, format_size, format_time

Gate = Literal["fit", "max-ram", "max-flash", "max-latency", "baseline"]


@dataclass(frozen=True)
class Gates:
    """What every row must meet. None sets no limit."""

    max_ram: int | None = None
    max_flash: int | None = None
    max_latency_ms: float | None = None
    must_fit: bool = False
    """Also fail a row that does not fit its target."""
    baseline: BudgetReport | None = None
    tolerance_percent: float = 2.0
    """How far RAM, flash and instructions may grow past the baseline."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance_percent < float("inf"):
            raise InputError(f"a tolerance of {self.tolerance_percent:g}% is not zero or more")


class Failure(Record):
    artifact: str
    engine: Engine
    target: str
    gate: Gate
    reason: str
    """What was missed, and by how much."""

    def __str__(self) -> str:
        return f"{self.artifact} ({self.engine}) on {self.target}: {self.reason}"


def check(rows: Sequence[BudgetRow], limits: Gates) -> list[Failure]:
    """Every gate that a row misses. A figure that is unknown misses its gate."""
    return [
        Failure(
            artifact=row.artifact, engine=row.engine, target=row.target, gate=gate, reason=reason
        )
        for row in rows
        for gate, reason in _misses(row, rows, limits)
    ]


def _misses(row: BudgetRow, rows: Sequence[BudgetRow], limits: Gates) -> Iterator[tuple[Gate, str]]:
    if limits.must_fit and not row.fits:
        yield "fit", row.verdict
    slow_end = row.latency_ms[1] if row.latency_ms else None
    fixed: tuple[tuple[Gate, str, float | None, float | None, Callable[[Any], str]], ...] = (
        ("max-ram", "RAM", row.ram_bytes, limits.max_ram, format_size),
        ("max-flash", "flash", row.flash_bytes, limits.max_flash, format_size),
        ("max-latency", "latency", slow_end, limits.max_latency_ms, format_time),
    )
    for gate, name, value, limit, show in fixed:
        if limit is None:
            continue
        if value is None:
            yield gate, f"{name} is unknown, so it cannot be shown to be within {show(limit)}"
        elif value > limit:
            amount = f"up to {show(value)}" if gate == "max-latency" else show(value)
            yield (
                gate,
                f"{name} is {amount}, over the limit of {show(limit)} by {show(value - limit)}",
            )
    if limits.baseline is not None:
        old = _counterpart(row, rows, limits.baseline.rows)
        for reason in _growth(row, old, limits.tolerance_percent):
            yield "baseline", reason


def _growth(row: BudgetRow, old: BudgetRow | None, tolerance: float) -> Iterator[str]:
    if old is None:
        yield "the baseline has no row that is clearly this one: write a new baseline"
        return
    # Instructions stand for latency, so that a change of clock is not taken for growth.
    for name, now, before, show in (
        ("RAM", row.ram_bytes, old.ram_bytes, format_size),
        ("flash", row.flash_bytes, old.flash_bytes, format_size),
        ("instructions", row.instructions, old.instructions, format_count),
    ):
        if now is None or before is None:
            where = "now" if now is None else "in the baseline"
            yield f"{name} cannot be compared: unknown {where}"
        elif 100 * (now - before) > tolerance * before:
            yield (
                f"{name} grew by {show(now - before)} ({(now - before) / max(before, 1):.1%}), "
                f"from {show(before)} to {show(now)}; the tolerance is {tolerance:g}%"
            )


def _counterpart(
    row: BudgetRow, rows: Sequence[BudgetRow], baseline: Sequence[BudgetRow]
) -> BudgetRow | None:
    """The baseline row for the same engine and target whose path ends most like this one's."""

    def peers(among: Sequence[BudgetRow]) -> dict[str, BudgetRow]:
        return {r.artifact: r for r in among if (r.engine, r.target) == (row.engine, row.target)}

    old, new = peers(baseline), peers(rows)
    if row.artifact in old:
        return old[row.artifact]
    # Paths that are in both reports are spoken for.
    left = old.keys() - new.keys()
    if len(left) == len(new.keys() - old.keys()) == 1:
        return old[left.pop()]
    shared = {path: _shared_ending(path, row.artifact) for path in left}
    best = [path for path, length in shared.items() if length == max(shared.values()) > 0]
    return old[best[0]] if len(best) == 1 else None


def _shared_ending(one: str, other: str) -> int:
    """How many trailing names two paths have in common, whichever system wrote them."""
    pairs = zip(*(reversed(PureWindowsPath(path).parts) for path in (one, other)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


class GatedReport(BudgetReport):
    failures: tuple[Failure, ...] = ()
