"""Cortex-M budgets as tables."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from omniflex_edge.cortexm.budget import BudgetReport, BudgetRow, ModelDetail
from omniflex_edge.cortexm.cores import COUNTED_CORES
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.reports.tables import Table
from omniflex_edge.units import format_count, format_size, format_time

_T = TypeVar("_T")


def known(value: _T | None, show: Callable[[_T], str]) -> str:
    return "unknown" if value is None else show(value)


def latency_range(latency: tuple[float, float]) -> str:
    return f"{format_time(latency[0])} to {format_time(latency[1])}"


def by_artifact(report: BudgetReport) -> dict[tuple[str, str], list[BudgetRow]]:
    groups: dict[tuple[str, str], list[BudgetRow]] = {}
    for row in report.rows:
        groups.setdefault((row.artifact, row.engine), []).append(row)
    return groups


def tables(report: BudgetReport, operators: bool = False) -> list[Table]:
    """One for each artifact, its operators or stages on request, and the notes."""
    found = [
        Table(
            f"{artifact} ({engine})",
            ("target", ">MHz", ">RAM", ">flash", ">instructions", ">latency", "source", "verdict"),
            [
                (
                    row.target,
                    f"{row.mhz:g}",
                    known(row.ram_bytes, format_size),
                    known(row.flash_bytes, format_size),
                    known(row.instructions, format_count),
                    known(row.latency_ms, latency_range),
                    row.sources.flash,
                    row.verdict,
                )
                for row in rows
            ],
        )
        for (artifact, engine), rows in by_artifact(report).items()
    ]
    if operators:
        found += [_operators(model) for model in report.models]
        found += [
            _stages(rows) for rows in by_artifact(report).values() if any(r.stages for r in rows)
        ]
    notes = notes_of(report)
    return [*found, Table("Notes on the budgets", (), (), notes)] if notes else found


def notes_of(report: BudgetReport) -> list[str]:
    """Each once. One that concerns only some artifacts names them."""
    artifacts: dict[str, dict[str, None]] = {}
    for row in report.rows:
        for note in row.notes:
            artifacts.setdefault(note, {})[row.artifact] = None
    everything = len({row.artifact for row in report.rows})
    return [
        note if len(names) == everything else f"{', '.join(names)}: {note}"
        for note, names in artifacts.items()
    ]


def overview(report: BudgetReport) -> Table:
    """A line for each artifact, with the worst figures over the targets."""
    lines = []
    for (artifact, engine), rows in by_artifact(report).items():
        missed = [row.target for row in rows if not row.fits]
        verdict = f"{len(rows) - len(missed)} of {len(rows)}"
        if 0 < len(missed) < len(rows):
            verdict += f" (not {', '.join(missed)})"
        shown = next((row for row in rows if row.core == "cortex-m4"), rows[0])
        lines.append(
            (
                artifact,
                engine,
                known(shown.ram_bytes, format_size),
                known(shown.flash_bytes, format_size),
                known(shown.latency_ms, latency_range),
                shown.sources.flash,
                verdict,
            )
        )
    return Table(
        f"Cortex-M budgets: figures for {shown.target}, and the parts that each fits",
        ("artifact", "engine", ">RAM", ">flash", ">latency", "source", "fits"),
        lines,
    )


def csv_rows(report: BudgetReport) -> list[dict[str, object]]:
    return [
        row.model_dump(exclude={"latency_ms", "sources", "stages", "notes"})
        | dict(
            zip(("latency_low_ms", "latency_high_ms"), row.latency_ms or (None, None), strict=True)
        )
        | {f"{figure}_source": source for figure, source in row.sources}
        | {"notes": "; ".join(row.notes)}
        for row in report.rows
    ]


def targets_table(targets: Sequence[Target]) -> Table:
    return Table(
        "Targets",
        ("name", "part", "core", ">MHz", ">contiguous RAM", ">flash"),
        [
            (
                target.name,
                target.part,
                target.core,
                f"{target.mhz:g}",
                format_size(target.ram_bytes),
                format_size(target.flash_bytes),
            )
            for target in targets
        ],
        ["--json adds each part's sources. --target also takes a TOML file of your own."],
    )


def _operators(model: ModelDetail) -> Table:
    lines = [
        (str(index), op.name, op.dtype, op.macs, op.parameters, op.live_bytes, op.instructions)
        for index, op in enumerate(model.operators)
    ]
    lines.append(
        ("", "total", "", model.macs, model.parameters, model.peak_live_bytes, model.instructions)
    )
    return Table(
        f"{model.artifact}: operators, with estimated instructions",
        (
            ">#",
            "operator",
            "type",
            ">MACs",
            ">parameters",
            ">live",
            *(f">{c}" for c in COUNTED_CORES),
        ),
        [
            (
                *names,
                format_count(macs),
                f"{parameters:,}",
                format_size(live),
                *(known(counts[core], format_count) for core in COUNTED_CORES),
            )
            for *names, macs, parameters, live, counts in lines
        ],
    )


def _stages(rows: Sequence[BudgetRow]) -> Table:
    cores = {row.core: row.stages for row in rows if row.stages}
    names = dict.fromkeys(name for stages in cores.values() for name in stages)
    return Table(
        f"{rows[0].artifact}: emulated instructions by stage",
        ("stage", *(f">{core}" for core in cores)),
        [
            (name, *(format_count(stages.get(name, 0)) for stages in cores.values()))
            for name in names
        ],
    )
