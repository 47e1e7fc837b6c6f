"""A study's variants, as a table for each dataset and as rows of CSV."""

from omniflex_edge.reports.tables import Table
from omniflex_edge.studies.findings import StudyReport, VariantSummary
from omniflex_edge.studies.significance import FEWEST_SEEDS
from omniflex_edge.studies.summary import groups
from omniflex_edge.support.units import format_count, format_size


def tables(report: StudyReport) -> list[Table]:
    return [_table(rows) for rows in groups(report.variants, lambda row: row.dataset)]


def _table(rows: list[VariantSummary]) -> Table:
    costs = [row.c.cost for row in rows if row.c]
    tests = sum(bool(row.difference and row.difference.p is not None) for row in rows)
    notes = [
        "A gain is in points of accuracy over the paper's hybrid on the same stem or backbone, "
        "paired by seed. A hybrid that changes only those is compared with the paper's own.",
        f"p is from a two-sided paired t-test, which takes {FEWEST_SEEDS} seeds, with Holm's "
        f"correction for the {tests} made here. The 95% intervals are not corrected. Both cover "
        "the luck of training, and not the choice of test images.",
    ]
    if parts := dict.fromkeys(f"{cost.target} ({cost.core})" for cost in costs):
        notes.append(
            f"Costs are the first seed's C library, emulated for {' and '.join(parts)}, with "
            "cycles at zero wait states. Agreement is with the float model."
        )
    columns = ("Model", ">Seeds", ">Parameters", ">Accuracy %", ">Gain", ">95% interval", ">p")
    return Table(
        f"{rows[0].dataset}: variants",
        (*columns, "Result", ">Cycles", ">RAM", ">Flash", ">Agreement %"),
        [(*_scores(row), *_test(row), *_costs(row)) for row in rows],
        notes,
    )


def _scores(row: VariantSummary) -> tuple[str, ...]:
    spread = "" if row.accuracy.sd is None else f" ± {row.accuracy.sd:.2f}"
    return row.name, str(len(row.seeds)), f"{row.parameters:,}", f"{row.accuracy.mean:.2f}{spread}"


def _test(row: VariantSummary) -> tuple[str, ...]:
    if not (found := row.difference):
        return "", "", "", ""
    interval = "{:+.2f} to {:+.2f}".format(*found.interval) if found.interval else ""
    p = "" if found.p_holm is None else f"{found.p_holm:.2g}"
    return f"{found.mean:+.2f}", interval, p, found.verdict


def _costs(row: VariantSummary) -> tuple[str, ...]:
    if not row.c:
        return ("unknown",) * 4
    cost = row.c.cost
    sizes = (format_size(n) if n else "unknown" for n in (cost.ram_bytes, cost.flash_bytes))
    return format_count(cost.cycles) if cost.cycles else "unknown", *sizes, f"{row.c.agreement:.1f}"


def sheet(report: StudyReport) -> list[dict[str, object]]:
    return [_sheet_row(row) for row in report.variants]


def _sheet_row(row: VariantSummary) -> dict[str, object]:
    found, cost = row.difference, row.c and row.c.cost
    low, high = (found and found.interval) or (None, None)
    return {
        "dataset": row.dataset,
        "name": row.name,
        "baseline": row.baseline,
        "seeds": len(row.seeds),
        "parameters": row.parameters,
        "accuracy": row.accuracy.mean,
        "accuracy_sd": row.accuracy.sd,
        "gain": found and found.mean,
        "gain_low": low,
        "gain_high": high,
        **{name: found and getattr(found, name) for name in ("p", "p_holm", "verdict")},
        **{n: cost and getattr(cost, n) for n in ("target", "cycles", "ram_bytes", "flash_bytes")},
        "c_agreement": row.c and row.c.agreement,
    }
