"""The page of a budget, and the parts of it that a profile's page shows too."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow, ModelDetail, OperatorDetail
from omniflex_edge.cortexm.cores import COUNTED_CORES, ISA, Core
from omniflex_edge.cortexm.gates import Failure, GatedReport
from omniflex_edge.reports import budget, verdict
from omniflex_edge.reports.html.charts import Bar, peaks
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import Table
from omniflex_edge.support.units import format_count, format_size

_MOST_COLUMNS = 200
_MOST_BARS = 9


@dataclass(frozen=True)
class BudgetCell:
    row: BudgetRow
    tone: verdict.Tone
    word: str
    detail: str
    reason: str


@dataclass(frozen=True)
class BudgetedArtifact:
    name: str
    typical: BudgetRow
    cells: list[BudgetCell]
    tables: list[Table]
    usage: list[Bar]
    """How much of the typical target's RAM and flash it takes."""
    model: ModelDetail | None
    memory: list[tuple[int, OperatorDetail]]
    """The operators that the memory chart draws, with their places in the graph."""
    core: Core
    """The one whose work `costs` shares out."""
    costs: list[Bar]
    unit: str = "Instructions"


@dataclass(frozen=True)
class View:
    artifacts: list[BudgetedArtifact]
    notes: list[str]
    sources: list[tuple[str, str, str]]


def page(report: GatedReport) -> str:
    return render(
        "budget.html.j2",
        verdict=verdict.of_budget(report, report.failures),
        budget=view(report, report.failures),
        tables=budget.further_tables(report),
    )


def view(report: BudgetReport, failures: Sequence[Failure] = ()) -> View:
    names, models = budget.short_names(report), {model.artifact: model for model in report.models}
    artifacts = [
        _artifact(names[artifact], rows, models.get(artifact), failures)
        for (artifact, _), rows in budget.by_artifact(report).items()
    ]
    return View(artifacts, budget.notes_of(report), _sources(report))


def _artifact(
    name: str, rows: Sequence[BudgetRow], model: ModelDetail | None, failures: Sequence[Failure]
) -> BudgetedArtifact:
    typical, tables = budget.typical(rows), [budget.artifact_table(rows)]
    cells = [_cell(row, failures) for row in rows]
    usage = [
        _usage("RAM", typical.ram_bytes, typical.ram_available_bytes),
        _usage("flash", typical.flash_bytes, typical.flash_available_bytes),
    ]
    memory, unit = [], "Instructions"
    if model is None:
        staged = [row for row in rows if row.stages]
        shown = budget.typical(staged or rows)
        tables += [budget.stages_table(rows)] if staged else []
        core, costs = shown.core, _shares(shown.stage_cycles or shown.stages)
        unit = "Cycles" if shown.stage_cycles else unit
    else:
        core = next(core for core in COUNTED_CORES if ISA[core] == ISA[typical.core])
        drawn = peaks([op.live_bytes for op in model.operators], _MOST_COLUMNS)
        memory, costs = [(place, model.operators[place]) for place in drawn], _by_kind(model, core)
        tables.append(budget.operators_table(model))
    return BudgetedArtifact(name, typical, cells, tables, usage, model, memory, core, costs, unit)


def _usage(name: str, need: int | None, room: int) -> Bar:
    length = min(100 * (need or 0) / max(room, 1), 100)
    return Bar(name, length, f"{budget.known(need, format_size)} of {format_size(room)}")


def _cell(row: BudgetRow, failures: Sequence[Failure]) -> BudgetCell:
    missed = [f for f in failures if (f.artifact, f.target) == (row.artifact, row.target)]
    if row.fits is None:
        return BudgetCell(row, "bad" if missed else "warn", "unknown", row.verdict, row.verdict)
    if not row.fits:
        unbroken = re.sub(r"(?<=\d) ", "\u00a0", row.verdict)
        return BudgetCell(row, "bad", "✗ no", unbroken, row.verdict)
    if missed:
        gates = ", ".join(dict.fromkeys(failure.gate for failure in missed))
        return BudgetCell(row, "bad", "✗ missed", gates, "; ".join(f.reason for f in missed))
    if row.latency_ms is None:
        return BudgetCell(row, "warn", "✓ fits", "latency unknown", row.verdict)
    return BudgetCell(
        row, "good", "✓ fits", _brief(*row.latency_ms), budget.latency_range(row.latency_ms)
    )


def _brief(low: float, high: float) -> str:
    """A range of milliseconds, rounded outwards to at most two figures of its slow end."""
    step = max(10.0 ** (math.floor(math.log10(high or 1)) - 1), 0.01)
    wider = math.floor(low / step) * step, math.ceil(high / step) * step
    return budget.latency_range(wider).replace(" to ", "–").replace(" ", "\u00a0")


def _by_kind(model: ModelDetail, core: Core) -> list[Bar]:
    """A kind of operator with no cost is listed as unknown, so that it cannot pass for free."""
    counts, totals = Counter(op.name for op in model.operators), Counter[str]()
    unknown = {op.name for op in model.operators if op.instructions[core] is None}
    names = {name: f"{name}\u00a0×{count}" if count > 1 else name for name, count in counts.items()}
    for op in model.operators:
        if op.name not in unknown:
            totals[names[op.name]] += op.instructions[core] or 0
    return [
        *(Bar(names[name], 0, "unknown") for name in sorted(unknown)),
        *_shares(totals, bool(unknown)),
    ]


def _shares(costs: Mapping[str, int], partial: bool = False) -> list[Bar]:
    """The largest costs first, with their shares of the whole unless part of that is unknown."""
    ranked = [(name, cost) for name, cost in Counter(costs).most_common() if cost]
    if len(ranked) > _MOST_BARS:
        rest = ranked[_MOST_BARS - 1 :]
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest)} other kinds", sum(cost for _, cost in rest))]
    total, most = sum(costs.values()), max((cost for _, cost in ranked), default=0)
    return [
        Bar(
            name,
            100 * cost / most,
            format_count(cost) + ("" if partial else f" · {cost / total:.0%}"),
        )
        for name, cost in ranked
    ]


def _sources(report: BudgetReport) -> list[tuple[str, str, str]]:
    """Figures, their source and their method."""
    kinds = {(row.engine, row.sources.flash) for row in report.rows}
    found = []
    if report.models:
        method = "Read from the file, with a model of TFLite Micro's planner and CMSIS-NN kernels."
        found.append(("TFLite: RAM, flash, instructions and cycles", "estimated", method))
    if ("c", "emulated") in kinds:
        method = "The library was cross-compiled, linked, and run on an emulated core."
        found.append(("C: RAM, flash, instructions and cycles", "emulated", method))
    if ("c", "estimated") in kinds:
        method = "The library was linked but not run, so its stack is an upper bound."
        found.append(("C: RAM and flash, where not emulated", "estimated", method))
    if any(row.flash_ms for row in report.rows):
        method = "From how often weights are read again, the part's cache and its flash's clock."
        found.append(("Time to read external flash", "estimated", method))
    places: dict[tuple[str, bool], dict[str, None]] = {}
    for row in report.rows:
        if row.latency_ms:
            places.setdefault((row.latency_basis, row.board_backed), {})[row.target] = None
    for (basis, backed), targets in places.items():
        backing = "" if backed else " No board figure backs it."
        found.append((f"Latency on {', '.join(targets)}", "estimated", f"{basis}.{backing}"))
    return found
