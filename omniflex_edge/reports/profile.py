"""A profile as tables."""

from collections import Counter
from pathlib import PurePath

from omniflex_edge.models.paper import Published
from omniflex_edge.profiling.timings import NOISE_LIMIT, ProfileReport, ProfileRow
from omniflex_edge.reports import board, budget
from omniflex_edge.reports.budget import known
from omniflex_edge.reports.tables import Table
from omniflex_edge.support.units import format_count


def tables(report: ProfileReport, full: bool = False) -> list[Table]:
    """`full` gives every target's budget, and accuracy, in place of the overview."""
    if report.board:
        return board.tables(report.board)
    found = [latency_table(report), *failure_tables(report), *published_tables(report)]
    if full:
        return [*found, formats_table(report), *budget.tables(report.budget)]
    return [*found, budget.overview(report.budget)] if report.budget.rows else found


def labels(report: ProfileReport) -> list[str]:
    """Each row's model. Imports, and bundles of one model and dataset, go by their folders."""
    names = [f"{row.model}-{row.dataset}" if row.dataset else row.model for row in report.rows]
    folders = [
        row.artifact if row.format == "keras" else str(PurePath(row.artifact).parent)
        for row in report.rows
    ]
    pairs = list(zip(names, folders, strict=True))
    sharing = Counter(name for name, _ in set(pairs))
    return [
        name if sharing[name] == 1 and row.model != "imported" else folder
        for row, (name, folder) in zip(report.rows, pairs, strict=True)
    ]


def published(report: ProfileReport) -> dict[str, Published]:
    """The paper's figures for those models that it has."""
    return {f"{p.model}-{p.dataset}": p for row in report.rows if (p := row.published)}


def runtime_label(row: ProfileRow) -> str:
    runtime = row.timing.runtime
    if runtime.name == "onnxruntime":
        return f"onnx {runtime.device}" + (" bound" if "binding" in runtime.provider else "")
    if row.format == "keras":
        return f"keras {runtime.device}"
    return " ".join(filter(None, (row.format.removesuffix("-float32"), row.precision)))


def milliseconds(value: float) -> str:
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def notes_of(report: ProfileReport) -> list[str]:
    notes = list(report.notes)
    placed = {row.artifact: row.placement for row in report.rows if row.placement}
    for artifact, placement in placed.items():
        shapes = ", ".join(f"{count} {name}" for name, count in placement.cpu_shapes.items())
        rest = (
            f", and these work out shapes on the CPU: {shapes}" if shapes else ", none on the CPU"
        )
        notes.append(f"{artifact}: {sum(placement.cuda.values())} nodes run on CUDA{rest}.")
    if any(row.timing.noisy for row in report.rows):
        notes.append(
            f"* Noisy: its passes deviate by over {NOISE_LIMIT:.0%}. Repeat on a quiet machine."
        )
    return notes


def csv_rows(report: ProfileReport) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for row in report.rows:
        timing, single, paper = row.timing, row.timing.batch1, row.published
        rows.append(
            row.model_dump(exclude={"timing", "published", "placement"})
            | {"runtime": timing.runtime.name}
            | timing.runtime.model_dump(exclude={"name"})
            | {"images": timing.warm.images, "batch_size": timing.warm.batch_size}
            | {"warm_ms": timing.warm.mean_ms, "warm_sd_ms": timing.warm.sd_ms}
            | {"unwarmed_ms": timing.unwarmed_ms, "noisy": timing.noisy}
            | {name: single and getattr(single, name) for name in ("p50_ms", "p90_ms", "p99_ms")}
            | {"published_t4_warm_ms": paper and paper.t4_warm_ms}
            | {"published_t4_unwarmed_ms": paper and paper.t4_unwarmed_ms}
            | {"error": None}
        )
    rows += [{"artifact": failure.artifact, "error": failure.cause} for failure in report.failures]
    return rows


def latency_table(report: ProfileReport) -> Table:
    machine = report.machine
    lines = []
    for name, row in zip(labels(report), report.rows, strict=True):
        timing, single = row.timing, row.timing.batch1
        percentiles = (single.p50_ms, single.p90_ms, single.p99_ms) if single else (None,) * 3
        macs = (known(count, format_count) for count in (row.paper_macs, row.executed_macs))
        warm = milliseconds(timing.warm.mean_ms) + ("*" if timing.noisy else " ")
        others = (known(value, milliseconds) for value in (timing.unwarmed_ms, *percentiles))
        size, rate = (
            known(row.parameters, "{:,}".format),
            known(row.gmacs_per_second, "{:.3g}".format),
        )
        lines.append((name, runtime_label(row), size, *macs, warm, *others, rate))
    hardware = ", ".join(filter(None, (machine.cpu, machine.gpu)))
    times = (">warm ", ">unwarmed", ">p50", ">p90", ">p99")
    return Table(
        f"Measured on {hardware}, in ms per image (percentiles at batch 1)",
        ("model", "runtime", ">params", ">paper MACs", ">run MACs", *times, ">GMAC/s"),
        lines,
        notes_of(report) if lines else ["Nothing was timed.", *report.notes],
    )


def failure_tables(report: ProfileReport) -> list[Table]:
    lines = [(failure.artifact, failure.step, failure.cause) for failure in report.failures]
    return [Table("Failed", ("file", "step", "cause"), lines)] if lines else []


def published_tables(report: ProfileReport) -> list[Table]:
    papers = published(report)
    table = Table(
        "Published: the paper's NVIDIA T4, Keras predict() at batch 32, in ms per image",
        ("model", ">warm", ">unwarmed", ">accuracy"),
        [
            (name, f"{p.t4_warm_ms:.3f}", f"{p.t4_unwarmed_ms:.3f}", f"{p.accuracy:.1f}%")
            for name, p in papers.items()
        ],
        [
            "On small models these are mostly Python overhead, so they are not comparable with "
            "onnxruntime, TFLite or C times.",
            "To time the same call on this machine, use --runtime keras.",
        ],
    )
    return [table] if papers else []


def formats_table(report: ProfileReport) -> Table:
    def line(row: ProfileRow) -> tuple[str, ...]:
        runtime, warm = row.timing.runtime, row.timing.warm
        counts = map(str, (runtime.threads or "default", warm.images, warm.batch_size))
        scores = (known(score, "{:.1f}%".format) for score in (row.accuracy, row.agreement))
        return row.artifact, f"{runtime.name} {runtime.version}", runtime.provider, *counts, *scores

    machine = report.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    notes = [
        "Accuracy, and agreement with the float model, are from the export's verification.",
        f"{machine.system}, {machine.cores} cores, {versions}",
    ]
    figures = (">threads", ">images", ">batch", ">accuracy", ">agreement")
    columns = ("artifact", "runtime", "provider", *figures)
    return Table("What ran", columns, list(map(line, report.rows)), notes)
