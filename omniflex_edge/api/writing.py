"""Writing a report's files."""

from pathlib import Path

from omniflex_edge.cortexm.board.results import BoardRun
from omniflex_edge.cortexm.gates import GatedReport
from omniflex_edge.profiling.timings import ProfileReport
from omniflex_edge.reports import board, budget, profile, verdict
from omniflex_edge.reports.html import budget as budget_html
from omniflex_edge.reports.html import profile as profile_html
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import to_csv, to_markdown
from omniflex_edge.support.files import write_report


def write_profile(report: ProfileReport, out: Path) -> None:
    tables = [verdict.of_profile(report).as_table(), *profile.tables(report, full=True)]
    files = {
        "profile.html": profile_html.page(report),
        "profile.json": report.to_json(),
        "profile.md": to_markdown("Profile", tables),
        "profile.csv": to_csv(profile.csv_rows(report)),
        "profile-budget.csv": to_csv(budget.csv_rows(report.budget)),
    }
    write_report(out, files)


def write_budget(report: GatedReport, out: Path, baseline: Path | None) -> None:
    first = verdict.of_budget(report, report.failures).as_table()
    files = {
        "budget.html": budget_html.page(report),
        "budget.json": report.to_json(),
        "budget.md": to_markdown(
            "Cortex-M budget", [first, *budget.tables(report, operators=True)]
        ),
        "budget.csv": to_csv(budget.csv_rows(report)),
    }
    write_report(out, files, keep=baseline)


def write_board(report: ProfileReport, run: BoardRun, out: Path) -> None:
    tables = board.tables(run)
    files = {
        "board.html": render("board.html.j2", source=run.source, tables=tables),
        "board.json": report.to_json(),
        "board.md": to_markdown("On the board", tables),
    }
    write_report(out, files)
