"""A study as tables, for the terminal and the page."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from omniflex_edge import __version__
from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.reports.study import variants
from omniflex_edge.reports.tables import Table
from omniflex_edge.studies.findings import (
    PAPER_SEEDS,
    Comparison,
    Entry,
    Export,
    NoiseSummary,
    Pooled,
    SaliencyMap,
    Stat,
    StudyReport,
    Summary,
)
from omniflex_edge.studies.summary import groups, stat
from omniflex_edge.support.units import format_count, format_size, format_time

CELLS = len(paper.SETUPS) * len(MODELS) * len(PAPER_SEEDS)
FORMAT_NAMES = {"float": "float", "c": "C", "tflite": "TFLite"}
_METRICS = {"f1": "macro-F1", "accuracy": "accuracy"}


def tables(report: StudyReport) -> list[Table]:
    found = []
    for name in datasets(report):
        found += [results(report, name), exports(report, name), noise(report, name)]
    found += [*variants.tables(report), comparisons(report)]
    closing = Table(coverage_line(report), (), (), (*gaps(report), *report.notes))
    return [*(table for table in found if table.rows), closing]


def datasets(report: StudyReport) -> list[str]:
    return list(dict.fromkeys(run.dataset.name for run in report.runs))


def runs_on(report: StudyReport, dataset: str) -> list[Entry]:
    return [run for run in report.runs if run.dataset.name == dataset]


def departure(run: Entry) -> str | None:
    """Why a run is no reproduction."""
    data = run.dataset
    if run.reproduction:
        return None
    if data.kind != "paper":
        return "not one of the paper's datasets"
    if data.subset:
        return f"a subset, of {data.train_images:,} training and {data.test_images:,} test images"
    if not data.as_published:
        return "the images were resized or turned gray"
    return f"the paper trains for {paper.SETUPS[data.name].epochs} epochs"


def results(report: StudyReport, dataset: str) -> Table:
    """The paper's table. Under each row of a reproduction stand the paper's and the difference."""
    runs = runs_on(report, dataset)
    summaries = [summary for summary in report.summaries if summary.dataset == dataset]
    rows = []
    for summary in summaries:
        rows += _result_rows(summary, [run for run in runs if run.model == summary.model])
    epochs, why = runs[0].epochs, departure(runs[0])
    title = f"{dataset}, {epochs} epoch{'s' * (epochs > 1)}"
    columns = ("Model", "Source", ">Accuracy %", ">Macro-F1 %", ">Warm ms", ">Unwarmed ms")
    return Table(
        f"{title} (not a reproduction: {why})" if why else title,
        (*columns, ">Training s", ">Parameters", "Seeds"),
        rows,
        _time_notes(summaries, runs),
    )


def _result_rows(summary: Summary, runs: list[Entry]) -> list[tuple[str, ...]]:
    pool = summary.latencies[0] if summary.latencies else None
    timed = [run.latency for run in runs if run.latency]
    if pool:
        warm, unwarmed = _spread(pool.warm_ms, 3), _spread(pool.unwarmed_ms, 3)
    elif timed:
        warm = ", ".join(f"{latency.warm.mean_ms:.3f}" for latency in timed) + " †"
        unwarmed = ", ".join(f"{latency.unwarmed_ms:.3f}" for latency in timed) + " †"
    else:
        warm = unwarmed = "unknown"
    seconds = summary.train_seconds
    training = _spread(seconds, 1) if seconds else ", ".join(f"{r.train_seconds:.1f}" for r in runs)
    here = (
        *(summary.model, "measured", _spread(summary.accuracy, 2), _spread(summary.f1, 2)),
        *(warm, unwarmed, training + " ‡" * (not summary.trained_alone)),
        *(f"{summary.parameters:,}", _listed(summary.seeds)),
    )
    if not (row := summary.published):
        return [here]
    published = (
        *("", "published", f"{row.accuracy:.2f} ± {row.accuracy_sd:.2f}"),
        *(f"{row.f1:.2f} ± {row.f1_sd:.2f}", f"{row.t4_warm_ms:.3f} ± {row.t4_warm_sd:.3f}"),
        *(f"{row.t4_unwarmed_ms:.3f}", f"{row.train_s:.1f} ± {row.train_sd:.1f}"),
        *(f"{row.params:,}", _listed(PAPER_SEEDS)),
    )
    difference = (
        *("", "difference", f"{summary.accuracy.mean - row.accuracy:+.2f}"),
        f"{summary.f1.mean - row.f1:+.2f}",
        f"{pool.warm_ms.mean - row.t4_warm_ms:+.3f}" if pool else "",
        f"{pool.unwarmed_ms.mean - row.t4_unwarmed_ms:+.3f}" if pool else "",
        f"{seconds.mean - row.train_s:+.1f}" if seconds and summary.trained_alone else "",
        *(f"{summary.parameters - row.params:,}", ""),
    )
    return [here, published, difference]


def _time_notes(summaries: list[Summary], runs: list[Entry]) -> list[str]:
    notes = []
    pooled = [(s, s.latencies[0]) for s in summaries if s.latencies]
    machines = groups(pooled, lambda found: _machine(found[1]))
    for machine in machines:
        whose = f" of {', '.join(s.model for s, _ in machine)}" if len(machines) > 1 else ""
        notes.append(f"Latencies{whose}: {_machine(machine[0][1])}.")
    for summary, pool in pooled:
        if pool.seeds != summary.seeds:
            notes.append(
                f"The latencies of {summary.model} are of seed {_listed(pool.seeds)} only. The "
                "others were not timed, or were timed on other hardware or beside other work."
            )
    if any(s.published for s in summaries):
        notes.append("The published times are an NVIDIA T4's: compare them with care.")
    if {run.model for run in runs if run.latency} - {s.model for s, _ in pooled}:
        notes.append(
            "† Timed while other work ran, so each seed stands alone and none is averaged."
        )
    if not all(s.trained_alone for s in summaries):
        notes.append("‡ Not known to have been trained on a quiet machine: not comparable.")
    if not all(s.train_seconds for s in summaries):
        notes.append("Training times from different hardware are listed, not averaged.")
    return notes


def _machine(pool: Pooled) -> str:
    threads = f"{pool.threads or 'all'} thread{'s' * (pool.threads != 1)}"
    return f"{pool.runtime}, {threads}, {pool.hardware}"


def exports(report: StudyReport, dataset: str) -> Table:
    """Accuracy is the mean over the seeds, and cost the worst among them."""
    runs = runs_on(report, dataset)
    made = [(run, export) for run in runs for export in run.int8 or ()]
    kinds = groups(made, lambda m: (m[0].model, m[1].format, m[1].activations, m[1].cost.target))
    parts = dict.fromkeys(f"{e.cost.target} ({e.cost.core}, {e.cost.mhz:g} MHz)" for _, e in made)
    notes = [
        f"Costs are on {' and '.join(parts)}. RAM, flash and instructions are emulated for C and "
        "estimated for TFLite Micro; latencies are estimates, as in `budget`."
    ]
    if others := sorted({export.version for _, export in made} - {__version__}):
        notes.append(
            f"Some or all were exported and costed by omniflex-edge {' and '.join(others)}. "
            "Before you rely on their costs, run the study on this dataset again."
        )
    if any(export.images < run.dataset.test_images for run, export in made):
        notes.append("Where fewer images than the test set were scored, so was the float model.")
    if any(export.activations == "int16" for _, export in made):
        notes.append("The TFLite exporter takes int16 activations where int8 changes answers.")
    if any(export.format == "tflite" and export.cost.fits is False for _, export in made):
        notes.append("The TFLite files are untiled: export --target can shrink an attention arena.")
    columns = ("Model", "Format", ">Accuracy %", ">From float", ">Images", ">RAM", ">Flash")
    return Table(
        f"{dataset}: the integer exports",
        (*columns, ">Instructions", ">Estimated latency", "Part", "Seeds"),
        [_export_row(kind) for kind in kinds],
        notes,
    )


def _export_row(made: list[tuple[Entry, Export]]) -> tuple[str, ...]:
    found = [export for _, export in made]
    first, slowest = found[0], max((e.cost for e in found), key=lambda c: c.instructions or 0)
    largest = max((e.cost for e in found), key=lambda c: (c.fits is False, c.ram_bytes or 0))
    flash = max(export.cost.flash_bytes or 0 for export in found)
    return (
        made[0][0].model,
        f"{FORMAT_NAMES[first.format]} {first.activations}",
        _spread(stat([export.accuracy for export in found]), 2),
        f"{round(fmean(export.accuracy - export.float_accuracy for export in found), 2) + 0:+.2f}",
        f"{first.images:,}",
        format_size(largest.ram_bytes) if largest.ram_bytes else "unknown",
        format_size(flash) if flash else "unknown",
        format_count(slowest.instructions) if slowest.instructions else "unknown",
        " to ".join(map(format_time, slowest.latency_ms)) if slowest.latency_ms else "unknown",
        f"{largest.target}: {largest.verdict}",
        _listed(run.seed for run, _ in made),
    )


def noise(report: StudyReport, dataset: str) -> Table:
    curves = [curve for curve in report.noise if curve.dataset == dataset]
    if not curves:
        return Table(f"{dataset}: noise", (), ())
    first = curves[0]
    return Table(
        f"{dataset}: accuracy (%) under Gaussian noise",
        (
            *("Model", "Source"),
            *(f">σ {sigma:.2f}" if sigma else ">Clean" for sigma in first.sigmas),  # noqa: RUF001
            *(">Images", "Seeds"),
        ),
        [row for curve in curves for row in _noise_rows(curve)],
        [
            "Mean ± population deviation over the seeds, each averaged over five draws of noise. "
            f"Epochs of training: {first.epochs}."
        ],
    )


def _noise_rows(curve: NoiseSummary) -> list[tuple[str, ...]]:
    integer = f"{FORMAT_NAMES[curve.format]} {'/'.join(curve.activations)}"
    rows = [
        (
            *((curve.model, "measured") if curve.format == "float" else ("", integer)),
            *(
                _spread(Stat(mean=mean, sd=sd if len(curve.seeds) > 1 else None), 1)
                for mean, sd in zip(curve.mean, curve.sd, strict=True)
            ),
            *(f"{curve.images:,}", _listed(curve.seeds)),
        )
    ]
    if curve.published:
        pairs = list(zip(curve.mean, curve.published, strict=True))
        rows += [
            ("", "published", *(f"{theirs:.1f}" if theirs else "" for _, theirs in pairs), "", ""),
            ("", "difference", *(f"{a - b:+.1f}" if b else "" for a, b in pairs), "", ""),
        ]
    return rows


def comparisons(report: StudyReport) -> Table:
    notes = ["Exact and two-sided, at the 5% level. Runs on one dataset are not independent."]
    if report.not_run or len(report.runs) != CELLS:
        notes.append("These are not the paper's 72 runs, so this does not reproduce its Table 14.")
    if others := list(dict.fromkeys(r.dataset.name for r in report.runs if not r.reproduction)):
        notes.append(f"They include runs that are no reproduction: {', '.join(others)}.")
    return _comparisons("Wilcoxon tests of the hybrid", report.comparisons, notes)


def published_comparisons(report: StudyReport) -> Table:
    note = "Computed from the means in the paper's Tables 6 to 13."
    return _comparisons(
        "The same tests on the paper's results", report.published_comparisons, [note]
    )


def _comparisons(title: str, found: Sequence[Comparison], notes: list[str]) -> Table:
    rows = [
        (
            *(test.baseline, _METRICS[test.metric], test.over, f"{test.ahead} of {test.pairs}"),
            *(f"{test.w_plus:g}", f"{test.w_minus:g}"),
            "" if test.p is None else f"{test.p:.4f}" if test.p >= 1e-4 else f"{test.p:.1e}",
            test.statement,
        )
        for test in found
    ]
    columns = ("Against", "Metric", "Across", ">Hybrid ahead", ">W+", ">W-", ">p", "Result")
    return Table(title, columns, rows, notes)


def coverage_line(report: StudyReport) -> str:
    return f"{CELLS - len(report.not_run)} of the paper's {CELLS} runs have been repeated"


def gaps(report: StudyReport) -> list[str]:
    """The cells that have not been run, and the runs that are set aside, in words."""
    parts = []
    for cells in groups(report.not_run, lambda cell: cell.dataset):
        models = [
            row[0].model
            + (f" seed {_listed(c.seed for c in row)}" if len(row) < len(PAPER_SEEDS) else "")
            for row in groups(cells, lambda cell: cell.model)
        ]
        whole = len(cells) == len(MODELS) * len(PAPER_SEEDS)
        parts.append(cells[0].dataset + ("" if whole else f" ({'; '.join(models)})"))
    lines = [f"Not run as in the paper: {', '.join(parts)}."] if parts else []
    if aside := list(dict.fromkeys(run.dataset.name for run in report.set_aside)):
        lines.append(f"Runs with other data or epochs are set aside for {', '.join(aside)}.")
    return lines


def every_run(report: StudyReport, dataset: str) -> Table:
    rows = []
    for run in runs_on(report, dataset):
        timing = ("", "", "not timed")
        if latency := run.latency:
            where = latency.conditions
            timing = (
                f"{latency.warm.mean_ms:.3f} ± {latency.warm.sd_ms:.3f}",
                f"{latency.unwarmed_ms:.3f}",
                where.hardware + ("" if where.alone else ", beside other work"),
            )
        scores = f"{run.accuracy:.2f}", f"{run.f1:.2f}", f"{run.train_seconds:.1f}"
        rows.append((run.model, str(run.seed), *scores, *timing))
    columns = ("Model", ">Seed", ">Accuracy %", ">Macro-F1 %", ">Training s", ">Warm ms")
    return Table(f"{dataset}: every run", (*columns, ">Unwarmed ms", "Timed on"), rows)


def saliency_table(maps: Sequence[SaliencyMap]) -> Table:
    rows = []
    for found in maps:
        _, row, column = max(
            (value, y, x) for y, line in enumerate(found.values) for x, value in enumerate(line)
        )
        probability = f"{found.probability:.3f}"
        rows.append((found.image, found.run, found.label, probability, f"{row}, {column}"))
    return Table("Saliency", ("Image", "Run", "Class", ">Probability", ">Peak (row, column)"), rows)


def _spread(found: Stat, digits: int) -> str:
    mean = f"{found.mean:.{digits}f}"
    return mean if found.sd is None else f"{mean} ± {found.sd:.{digits}f}"


def _listed(seeds: Iterable[int]) -> str:
    return ",".join(map(str, seeds))
