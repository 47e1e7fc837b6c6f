"""Setting a budget's rows beside those of an earlier report."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, Literal

from omniflex_edge.cortexm.budget import BudgetRow
from omniflex_edge.cortexm.cores import Engine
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
_FORMER_DEFAULTS = {
    ("apollo510", 250): 96,
    ("nrf5340", 128): 64,
    ("rp2040", 133): 125,
    ("stm32h743", 480): 400,
    ("stm32n657", 800): 600,
}
"""The clocks that reports without `max_mhz` took by default, and what each part starts at."""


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


def changes(row: BudgetRow, old: BudgetRow, tolerance: float) -> list[Change]:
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
        mhz = _true_clock(old, row)
        before, now = old.latency_ms[1] * (old.mhz / mhz), row.latency_ms[1]
        if _predates_cycles(old):  # its latency was worked out in another way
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


def _true_clock(old: BudgetRow, row: BudgetRow) -> float:
    """A default that was too hopeful has been corrected, which is no fault of the model's."""
    if old.max_mhz is None and row.mhz < old.mhz:
        return _FORMER_DEFAULTS.get((old.target, round(old.mhz)), old.mhz)
    return old.mhz


def _predates_cycles(row: BudgetRow) -> bool:
    return "cycles" not in row.model_fields_set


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
    row: BudgetRow, rows: Sequence[BudgetRow], baseline: Sequence[BudgetRow]
) -> BudgetRow | None:
    """The baseline row for the same engine and target whose path ends most like this one's."""

    def peers(among: Sequence[BudgetRow]) -> dict[str, BudgetRow]:
        return {r.artifact: r for r in among if (r.engine, r.target) == (row.engine, row.target)}

    old, new = peers(baseline), peers(rows)
    if row.artifact in old:
        return old[row.artifact]
    # Paths that are in both reports are spoken for.
    left, rivals = old.keys() - new.keys(), new.keys() - old.keys()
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
