"""Checks that fail a build: fixed limits, and growth since an earlier report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from omniflex_edge.cortexm.baseline import Baseline, Change, changes, counterpart
from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow
from omniflex_edge.cortexm.cores import Engine
from omniflex_edge.support.documents import Record
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.units import format_size, format_time

Gate = Literal["fit", "max-ram", "max-flash", "max-latency", "baseline"]


@dataclass(frozen=True)
class Gates:
    """What every row must meet. None sets no limit."""

    max_ram: int | None = None
    max_flash: int | None = None
    max_latency_ms: float | None = None
    must_fit: bool = False
    """Also fail a row that does not fit its target."""
    baseline: Baseline | None = None
    tolerance_percent: float = 2.0
    """How far a figure may grow past the baseline."""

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


class GatedReport(BudgetReport):
    failures: tuple[Failure, ...] = ()
    comparison: tuple[Change, ...] = ()
    """Each figure beside the baseline's, if there is one."""
    camera: tuple[BudgetRow, ...] = ()
    """Each frame converter alone. A row of `rows` includes it only if that has a `frame`."""


def apply(report: BudgetReport, limits: Gates) -> GatedReport:
    """The report with its failures, which each row's verdict names too."""
    rows, failures, comparison = [], list[Failure](), list[Change]()
    for row in report.rows:
        missed, compared = _judge(row, report.rows, limits)
        failures += missed
        comparison += compared
        if flags := dict.fromkeys(f"--{each.gate}" for each in missed if each.gate != "fit"):
            shortfall = "" if row.fits else f"{row.verdict}; "
            row = row.model_copy(update={"verdict": f"{shortfall}fails {', '.join(flags)}"})
        rows.append(row)
    return GatedReport(
        **dict(report) | {"rows": rows, "failures": failures, "comparison": comparison}
    )


def _judge(
    row: BudgetRow, rows: Sequence[BudgetRow], limits: Gates
) -> tuple[list[Failure], list[Change]]:
    """A figure that is unknown misses its gate."""
    misses, compared = list(_misses(row, limits)), []
    if limits.baseline is not None:
        if not (old := counterpart(row, rows, limits.baseline.rows)):
            reason = "the baseline has no row that is clearly this one: write a new baseline"
            misses.append(("baseline", reason))
        elif bool(old.frame) != bool(row.frame):
            how = f"with --frame {old.frame}" if old.frame else "without --frame"
            misses.append(("baseline", f"the baseline is {how}: do the same, or write a new one"))
        else:
            compared = changes(row, old, limits.tolerance_percent)
            misses += [("baseline", change.reason) for change in compared if change.reason]
    place = row.model_dump(include={"artifact", "engine", "target"})
    return [Failure(**place, gate=gate, reason=reason) for gate, reason in misses], compared


def _misses(row: BudgetRow, limits: Gates) -> Iterator[tuple[Gate, str]]:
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
            excess = show(value - limit)
            yield gate, f"{name} is {amount}, over the limit of {show(limit)} by {excess}"
