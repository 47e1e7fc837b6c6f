"""Cortex-M budgets as tables."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar

from omniflex_edge.cortexm.baseline import SHOW, Change
from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow, ModelDetail, OperatorDetail
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.gates import GatedReport
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.reports.tables import Table
from omniflex_edge.support.units import format_count, format_size, format_time

_T = TypeVar("_T")
_FIGURES = (">RAM", ">flash", ">instructions", ">cycles")


def known(value: _T | None, show: Callable[[_T], str]) -> str:
    return "unknown" if value is None else show(value)


def latency_range(latency: tuple[float, float]) -> str:
    low, high = map(format_time, latency)
    number, unit = low.split()
    return f"{number if high.split()[1] == unit else low} to {high}"


def clocks(mhz: float, fastest: float | None) -> str:
    return f"{mhz:g} ({fastest:g})" if fastest and fastest > mhz else f"{mhz:g}"


def from_frame(row: BudgetRow) -> str:
    return f", from a {row.frame} frame" if row.frame else ""


def by_artifact(report: BudgetReport) -> dict[tuple[str, str], list[BudgetRow]]:
    groups: dict[tuple[str, str], list[BudgetRow]] = {}
    for row in report.rows:
        groups.setdefault((row.artifact, row.engine), []).append(row)
    return groups


def short_names(report: BudgetReport) -> dict[str, str]:
    """For each artifact, the end of its path: its folder and name, or more if those are shared."""
    parts = {row.artifact: PurePath(row.artifact).parts for row in report.rows}
    for length in range(2, max(map(len, parts.values()), default=0)):
        names = {artifact: str(PurePath(*path[-length:])) for artifact, path in parts.items()}
        if len(set(names.values())) == len(names):
            return names
    return {artifact: artifact for artifact in parts}


def typical(rows: Sequence[BudgetRow]) -> BudgetRow:
    """The row that stands for an artifact where there is room for only one."""
    return next((row for row in rows if row.core == "cortex-m4"), rows[0])


def tables(report: BudgetReport, operators: bool = False) -> list[Table]:
    """One for each artifact, its operators or stages on request, any baseline, and the notes."""
    found = [artifact_table(rows) for rows in by_artifact(report).values()]
    if operators:
        found += [operators_table(model) for model in report.models]
        staged = [rows for rows in by_artifact(report).values() if any(r.stages for r in rows)]
        found += map(stages_table, staged)
    if isinstance(report, GatedReport):
        found += further_tables(report)
    notes = notes_of(report)
    return [*found, Table("Notes on the budgets", (), (), notes)] if notes else found


def artifact_table(rows: Sequence[BudgetRow]) -> Table:
    """One artifact on each target. Latency is always an estimate; `source` is of the others."""

    def line(row: BudgetRow) -> tuple[str, ...]:
        *figures, latency = _figures(row)
        clock = clocks(row.mhz, row.max_mhz)
        return row.target, clock, *figures, row.sources.flash, latency, row.verdict

    title = f"{rows[0].artifact} ({rows[0].engine}){from_frame(rows[0])}"
    columns = ("target", ">MHz (fastest)", *_FIGURES, "source", ">est. latency", "verdict")
    return Table(title, columns, list(map(line, rows)))


def _figures(row: BudgetRow) -> tuple[str, ...]:
    """Those that `_FIGURES` heads, and the latency."""
    sizes = (known(size, format_size) for size in (row.ram_bytes, row.flash_bytes))
    counts = (known(count, format_count) for count in (row.instructions, row.cycles))
    return *sizes, *counts, known(row.latency_ms, latency_range)


def further_tables(report: GatedReport) -> list[Table]:
    cameras = by_artifact(BudgetReport(rows=report.camera)).values()
    found = [camera_table(rows, included=bool(report.rows[0].frame)) for rows in cameras]
    return [*found, comparison_table(report)] if report.comparison else found


def camera_table(rows: Sequence[BudgetRow], included: bool) -> Table:
    return Table(
        f"{rows[0].artifact}: converting one {rows[0].frame} frame, emulated",
        ("target", *_FIGURES, ">est. latency"),
        [(row.target, *_figures(row)) for row in rows],
        ["The model's figures and the gates include these."]
        if included
        else ["--frame adds these to the model's figures and the gates.", *rows[0].notes],
    )


def comparison_table(report: GatedReport) -> Table:
    """A line for each row, with each figure's way from the baseline to now."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for change in report.comparison:
        rows.setdefault((change.artifact, change.target), {})[change.figure] = _change(change)
    names = short_names(report)
    return Table(
        "Against the baseline (latency is the slow end)",
        ("artifact", "target", *SHOW),
        [
            (names[artifact], target, *(cells.get(figure, "-") for figure in SHOW))
            for (artifact, target), cells in rows.items()
        ],
    )


def _change(change: Change) -> str:
    before, now = (known(value, SHOW[change.figure]) for value in (change.before, change.now))
    text = f"{before} -> {now}"
    if change.before and change.now is not None:
        growth = change.now / change.before - 1
        text = f"{text} ({growth:+.1%})" if abs(growth) > 1e-9 else f"{now} (same)"
    return f"{text} FAILS" if change.reason else text


def notes_of(report: BudgetReport) -> list[str]:
    """Each once. One that concerns only some artifacts names them."""
    artifacts: dict[str, dict[str, None]] = {}
    for row in report.rows:
        for note in row.notes:
            artifacts.setdefault(note, {})[row.artifact] = None
    short = short_names(report)
    return [
        note if len(names) == len(short) else f"{', '.join(short[n] for n in names)}: {note}"
        for note, names in artifacts.items()
    ]


def overview(report: BudgetReport) -> Table:
    """A line for each artifact, with its figures on one target."""
    lines = []
    for (artifact, engine), rows in by_artifact(report).items():
        fitting = [row.target for row in rows if row.fits]
        missed = [row.target for row in rows if not row.fits]
        verdict = f"{len(fitting)} of {len(rows)}"
        if all(row.fits is None for row in rows):
            verdict = "unknown"
        elif fitting and missed:
            word, few = ("not", missed) if len(missed) <= len(fitting) else ("only", fitting)
            verdict += f" ({word} {', '.join(few)})"
        shown = typical(rows)
        ram, flash, *_, latency = _figures(shown)
        lines.append((artifact, engine, ram, flash, shown.sources.flash, latency, verdict))
    return Table(
        f"Cortex-M budgets on {shown.target} at {shown.mhz:g} MHz, and the parts that each fits",
        ("artifact", "engine", ">RAM", ">flash", "source", ">est. latency", "fits"),
        lines,
        [f"{m.artifact}: {problem.message}" for m in report.models for problem in m.problems],
    )


def csv_rows(report: BudgetReport) -> list[dict[str, object]]:
    return [
        row.model_dump(
            exclude={"latency_ms", "flash_ms", "sources", "stages", "stage_cycles", "notes"}
        )
        | dict(
            zip(("latency_low_ms", "latency_high_ms"), row.latency_ms or (None, None), strict=True)
        )
        | dict(zip(("flash_low_ms", "flash_high_ms"), row.flash_ms or (None, None), strict=True))
        | {f"{figure}_source": source for figure, source in row.sources}
        | {"notes": "; ".join(row.notes)}
        for row in report.rows
    ]


def targets_table(targets: Sequence[Target]) -> Table:
    def line(part: Target) -> tuple[str, ...]:
        mhz = f"{part.mhz:g}", f"{part.fastest_mhz:g}"
        sizes = format_size(part.ram_bytes), format_size(part.flash_bytes)
        return part.name, part.part, part.core, *mhz, *sizes, ", ".join(part.boards)

    columns = ("name", "part", "core", ">MHz", ">fastest", ">contiguous RAM", ">flash", "boards")
    notes = [
        "MHz is the clock that the vendor's SDK starts with. --clock gives another.",
        "--json adds each part's sources. --target also takes a board, or your own TOML file.",
    ]
    return Table("Targets", columns, list(map(line, targets)), notes)


def operators_table(model: ModelDetail) -> Table:
    def figures(part: OperatorDetail | ModelDetail, live: int) -> tuple[str, ...]:
        counts = (known(part.instructions[core], format_count) for core in COUNTED_CORES)
        return known(part.macs, format_count), f"{part.parameters:,}", format_size(live), *counts

    lines = [
        (str(index), op.name, op.dtype, *figures(op, op.live_bytes))
        for index, op in enumerate(model.operators)
    ]
    lines.append(("", "total", "", *figures(model, model.peak_live_bytes)))
    cores = (f">{core}" for core in COUNTED_CORES)
    columns = (">#", "operator", "type", ">MACs", ">parameters", ">live", *cores)
    return Table(f"{model.artifact}: operators, with estimated instructions", columns, lines)


def stages_table(rows: Sequence[BudgetRow]) -> Table:
    cores = {}
    for row in filter(lambda row: row.stages, rows):
        unit = "cycles" if row.stage_cycles else "instructions"
        cores[f">{row.core} {unit}"] = row.stage_cycles or row.stages
    names = dict.fromkeys(name for stages in cores.values() for name in stages if stages[name])
    lines = [
        (name, *(format_count(each.get(name, 0)) for each in cores.values())) for name in names
    ]
    lines.append(("total", *(format_count(sum(each.values())) for each in cores.values())))
    return Table(f"{rows[0].artifact}: each stage under emulation", ("stage", *cores), lines)
