"""The files of a study's report, by name."""

import base64

from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.study import sheets, tables, variants
from omniflex_edge.reports.tables import to_csv
from omniflex_edge.studies.findings import PAPER_SEEDS, SaliencyReport, StudyReport
from omniflex_edge.studies.summary import groups
from omniflex_edge.support.files import escaped

STATE_FILE, PAGE_FILE = "study.json", "study.html"


def data(report: StudyReport) -> dict[str, bytes]:
    """The JSON and CSV files, which are quick to make."""
    files = {
        STATE_FILE: report.to_json(),
        "results.csv": _csv(sheets.results(report), "dataset,model,seed,accuracy,f1"),
        "summary.csv": _csv(sheets.summary(report), "dataset,model,accuracy,f1"),
        "wilcoxon.csv": to_csv(sheets.wilcoxon(report)),
        "noise.csv": _csv(sheets.noise(report), "dataset,model,format,sigma,accuracy"),
    }
    if report.variants or any(run.variant for run in report.set_aside):
        files["variants.csv"] = _csv(variants.sheet(report), "dataset,name,accuracy,gain")
    return {name: escaped(text).encode() for name, text in files.items()}


def page(report: StudyReport) -> dict[str, bytes]:
    """The figures, and the page that holds them all."""
    pictures = _figures(report)
    html = render(
        "study.html.j2",
        report=report,
        tables=tables,
        variants=variants.tables(report),
        coverage=_coverage(report),
        models=MODELS,
        seeds=PAPER_SEEDS,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
    )
    return pictures | {PAGE_FILE: escaped(html).encode()}


def outdated(report: StudyReport) -> set[str]:
    """The figures that were drawn for the runs that are now set aside."""
    names = set()
    for run in report.set_aside:
        dataset = run.dataset.name
        names |= {"accuracy.png"} if run.reproduction else set()
        names |= {f"noise-{dataset}.png", f"exports-noise-{dataset}.png"} if run.noise else set()
        names |= {f"saliency-{dataset}.png"} if run.saliency else set()
        names |= {f"variants-{dataset}.png"} if run.variant else set()
    return names


def saliency(report: SaliencyReport) -> dict[str, bytes]:
    from omniflex_edge.reports.study import figures

    png = figures.saliency(groups(report.rows, lambda found: found.image))
    return {"saliency.png": png, "saliency.json": report.to_json().encode()}


def _csv(rows: list[sheets.Row], heading: str) -> str:
    return to_csv(rows) if rows else f"{heading}\n"


def _figures(report: StudyReport) -> dict[str, bytes]:
    from omniflex_edge.reports.study import figures

    found = {}
    if reproduced := [summary for summary in report.summaries if summary.published]:
        found["accuracy.png"] = figures.accuracy(reproduced)
    for rows in groups(report.variants, lambda row: row.dataset):
        if any(row.c and row.c.cost.cycles for row in rows):
            found[f"variants-{rows[0].dataset}.png"] = figures.variants(rows)
    for name in tables.datasets(report):
        if curves := [curve for curve in report.noise if curve.dataset == name]:
            found[f"noise-{name}.png"] = figures.noise(curves)
            found[f"exports-noise-{name}.png"] = figures.export_noise(curves)
        if maps := [run.saliency for run in tables.runs_on(report, name) if run.saliency]:
            firsts = [same[0] for same in groups(maps, lambda found: found.model)]
            found[f"saliency-{name}.png"] = figures.saliency([firsts])
    return found


def _coverage(report: StudyReport) -> dict[str, list[list[int]]]:
    """The seeds that have been reproduced, for each of the paper's datasets and each model."""
    missing = {(cell.dataset, cell.model, cell.seed) for cell in report.not_run}
    return {
        dataset: [
            [s for s in PAPER_SEEDS if (dataset, model, s) not in missing] for model in MODELS
        ]
        for dataset in paper.SETUPS
    }
