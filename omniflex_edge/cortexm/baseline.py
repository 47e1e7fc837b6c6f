"""Setting a budget's rows beside those of an earlier report."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, Literal

from pydantic import model_validator

from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow
from omniflex_edge.cortexm.cores import Engine
from omniflex_edge.store import migrations
from omniflex_edge.support.documents import Record
from omniflex_edge.support.units import format_count, format_size, format_time

Figure = Literal["RAM", "flash", "instructions", "cycles", "clock", "latency"]
SHOW: dict[Figure, Callable[[Any], str]] = {
    "RAM": lambda size: format_size(round(size)),
    "flash": lambda size: format_size(round(size)),
    "instructions": format_count,
    "cycles": format_count,
    "clock": "{:g} MHz".format,
    "latency": format_time,
}


class BaselineRow(BudgetRow):
    corrected_mhz: float | None = None
    """What the part starts at, if `mhz` was a default that has since been found too hopeful."""
    same_latency_model: bool = True

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        return migrations.baseline_row(fields) if isinstance(fields, dict) else fields


class Baseline(BudgetReport):
    """An earlier budget report, from any release."""

    rows: tuple[BaselineRow, ...]


class Change(Record):
    """One figure of one row, in the baseline and now. Latency is the slow end, in milliseconds."""

    artifact: str
    engine: Engine
    target: str
    figure: Figure
    before: float | None
    now: float | None
    reason: str | None
    """Why it fails the gate, if it does."""


def changes(row: BudgetRow, old: BaselineRow, tolerance: float) -> list[Change]:
    """`tolerance` is in per cent."""
    figures: dict[Figure, tuple[float | None, float | None]] = {
        "RAM": (old.ram_bytes, row.ram_bytes),
        "flash": (old.flash_bytes, row.flash_bytes),
        "instructions": (old.instructions, row.instructions),
    }
    if old.cycles is not None:
        figures["cycles"] = (old.cycles, row.cycles)
    reasons = {figure: _growth(figure, *pair, tolerance) for figure, pair in figures.items()}
    figures["clock"] = (old.mhz, row.mhz)
    if row.latency_ms and old.latency_ms and row.instructions and old.instructions:
        # A corrected default is no fault of the model's.
        mhz = old.corrected_mhz if old.corrected_mhz and row.mhz < old.mhz else old.mhz
        before, now = old.latency_ms[1] * (old.mhz / mhz), row.latency_ms[1]
        if not (old.same_latency_model and _latency_terms(old) == _latency_terms(row)):
            before = now * (old.instructions * row.mhz / (row.instructions * mhz))
        figures["latency"] = (before, now)
        slower = _growth("latency", before, now, tolerance)
        if slower and row.mhz < mhz:
            reasons["clock"] = f"the clock fell from {mhz:g} to {row.mhz:g} MHz, and {slower}"
        elif not (reasons["instructions"] or reasons.get("cycles")):
            reasons["latency"] = slower
    place = row.model_dump(include={"artifact", "engine", "target"})
    return [
        Change(**place, figure=figure, before=before, now=now, reason=reasons.get(figure))
        for figure, (before, now) in figures.items()
    ]


def _latency_terms(row: BudgetRow) -> tuple[bool, bool]:
    """Latencies can be compared only if the same figures went into them."""
    return row.cycles is not None, row.flash_ms is not None


def _growth(
    figure: Figure, before: float | None, now: float | None, tolerance: float
) -> str | None:
    if now is None or before is None:
        return f"{figure} cannot be compared: unknown {'now' if now is None else 'in the baseline'}"
    if 100 * (now - before) <= tolerance * before or math.isclose(now, before):
        return None
    show = SHOW[figure]
    return (
        f"{figure} grew by {show(now - before)} ({(now - before) / (before or 1):.1%}), "
        f"from {show(before)} to {show(now)}; the tolerance is {tolerance:g}%"
    )


def counterpart(
    row: BudgetRow, rows: Sequence[BudgetRow], baseline: Sequence[BaselineRow]
) -> BaselineRow | None:
    """The baseline row for the same engine and target whose path ends most like this one's."""
    place = row.engine, row.target
    old = {each.artifact: each for each in baseline if (each.engine, each.target) == place}
    new = {each.artifact for each in rows if (each.engine, each.target) == place}
    if row.artifact in old:
        return old[row.artifact]
    # Paths that are in both reports are spoken for.
    left, rivals = old.keys() - new, new - old.keys()
    if len(left) == len(rivals) == 1:
        return old[left.pop()]
    # So is one that ends more like another of the new paths.
    shared = {
        path: length
        for path in left
        if (length := _shared_ending(path, row.artifact))
        == max(_shared_ending(path, rival) for rival in rivals)
    }
    best = [path for path, length in shared.items() if length == max(shared.values()) > 0]
    return old[best[0]] if len(best) == 1 else None


def _shared_ending(one: str, other: str) -> int:
    """How many trailing names two paths have in common, whichever system wrote them."""
    pairs = zip(*(reversed(PureWindowsPath(path).parts) for path in (one, other)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
