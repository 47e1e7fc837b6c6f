"""What a reader of a report needs first, in a headline and a few lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow
from omniflex_edge.cortexm.gates import Failure
from omniflex_edge.profiling.timings import ProfileReport, ProfileRow
from omniflex_edge.reports.budget import by_artifact, from_frame, known, latency_range, short_names
from omniflex_edge.reports.profile import labels, milliseconds, runtime_label
from omniflex_edge.reports.tables import Table
from omniflex_edge.support.units import format_size

Tone = Literal["good", "bad", "warn", "plain"]
_MOST_LINES = 8


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    lines: Sequence[str]

    def as_table(self) -> Table:
        return Table(self.headline, (), (), self.lines)


def of_budget(report: BudgetReport, failures: Sequence[Failure] = ()) -> Verdict:
    groups, names = by_artifact(report), short_names(report)
    lines = [f"{names[artifact]} {_summary(rows)}" for (artifact, _), rows in groups.items()]
    if not failures:
        tone, headline, cautions = _fit(report)
        return Verdict(tone, headline, [*_first(lines), *cautions])
    alike: dict[tuple[str, str], list[str]] = {}
    for failure in failures:
        alike.setdefault((failure.artifact, failure.reason), []).append(failure.target)
    missed = [
        f"{names[artifact]} on {', '.join(targets)}: {reason}."
        for (artifact, reason), targets in alike.items()
    ]
    return Verdict("bad", "The budget was missed", [*_first(missed), *_fit(report)[2]])


def of_profile(report: ProfileReport) -> Verdict:
    models: dict[str, list[ProfileRow]] = {}
    for name, row in zip(labels(report), report.rows, strict=True):
        models.setdefault(name, []).append(row)
    lines = []
    for name, rows in models.items():
        best = min(rows, key=lambda row: row.timing.warm.mean_ms)
        accuracy = "" if best.accuracy is None else f", at {best.accuracy:.1f}% accuracy"
        lines.append(
            f"{name} is fastest here as {runtime_label(best)}: "
            f"{milliseconds(best.timing.warm.mean_ms)} ms per image{accuracy}."
        )
    tone: Tone = "plain"
    headline, cautions = f"Timed on {report.machine.gpu or report.machine.cpu}", list[str]()
    if report.budget.rows:
        tone, headline, cautions = _fit(report.budget)
    if report.failures:
        count = len(report.failures)
        tone, headline = "bad", f"{count} {'file' if count == 1 else 'files'} failed"
    if noisy := sum(row.timing.noisy for row in report.rows):
        cautions.append(
            f"{noisy} of {len(report.rows)} timings were noisy: repeat them on a quiet machine."
        )
    return Verdict(tone, headline, [*_first(lines), *cautions])


def _fit(report: BudgetReport) -> tuple[Tone, str, list[str]]:
    """A tone and a headline for what fits, and the faults that fitting would hide."""
    groups, names = list(by_artifact(report).values()), short_names(report)
    targets = list(dict.fromkeys(row.target for row in report.rows))
    every = targets[0] if len(targets) == 1 else f"all {len(targets)} parts"
    fitting = [row for row in report.rows if row.fits]
    faults = [
        f"{names[model.artifact]}: {problem.message}."
        for model in report.models
        for problem in model.problems
        if problem.kind != "dynamic" or None in model.instructions.values()
    ]
    tone: Tone = "warn"
    if len(fitting) == len(report.rows):
        tone = "warn" if faults else "good"
        headline = f"Fits {every}" if len(groups) == 1 else f"Every Cortex-M export fits {every}"
    elif not fitting and any(row.fits is None for row in report.rows):
        headline = "Whether it fits is unknown" if len(groups) == 1 else "Nothing is known to fit"
    elif not fitting:
        tone = "bad"
        place = targets[0] if len(targets) == 1 else f"any of the {len(targets)} parts"
        headline = f"Does not fit {place}" if len(groups) == 1 else f"No export fits {place}"
    elif len(groups) == 1:
        headline = f"Fits {len(fitting)} of {len(targets)} parts"
    elif whole := sum(all(row.fits for row in rows) for rows in groups):
        headline = f"{whole} of {len(groups)} exports {'fits' if whole == 1 else 'fit'} {every}"
    else:
        headline = f"{len(fitting)} of {len(report.rows)} pairs of export and part fit"
    return tone, headline, _first(faults)


def _summary(rows: Sequence[BudgetRow]) -> str:
    fitting = [row for row in rows if row.fits]
    if not fitting:
        nearest = max(rows, key=lambda row: (row.fits is None, row.ram_available_bytes))
        return f"on {nearest.target}: {nearest.verdict}."
    best = min(fitting, key=lambda row: row.latency_ms[1] if row.latency_ms else float("inf"))
    ram, flash = known(best.ram_bytes, format_size), known(best.flash_bytes, format_size)
    sizes = f"{ram} of RAM, {flash} of flash"
    if best.latency_ms is None:
        return f"on {best.target}: {sizes}, and an unknown latency."
    place = f"is fastest on {best.target}" if len(fitting) > 1 else f"on {best.target}"
    return f"{place}: {sizes}, and an estimated {latency_range(best.latency_ms)}{from_frame(best)}."


def _first(lines: Sequence[str]) -> list[str]:
    left = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"And {left} more."] if left > 1 else list(lines)
