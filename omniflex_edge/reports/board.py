"""A run on a board, as tables."""

from omniflex_edge.cortexm.board.results import BoardRun
from omniflex_edge.cortexm.cores import TRACED_CORES
from omniflex_edge.reports.budget import known, latency_range
from omniflex_edge.reports.tables import Table
from omniflex_edge.support.units import format_count, format_size, format_time


def tables(run: BoardRun) -> list[Table]:
    return [_summary(run), _stages(run), *_published(run)]


def _unit(run: BoardRun) -> str:
    return "cycles" if run.core in TRACED_CORES else "instructions"


def _summary(run: BoardRun) -> Table:
    clock = f" at {run.mhz:.4g} MHz" if run.mhz else ""
    count, slowest = len(run.samples_ms), max(run.samples_ms)
    notes = [f"The weights are {run.weights_id}. All {count} image(s) gave the exact logits."]
    if run.factor:
        per = "counted cycle" if run.core in TRACED_CORES else "instruction"
        notes.append(f"The factor is {run.factor:.3g} cycles per {per}.")
    if run.estimated_ms and run.source == "measured":
        low, high = run.estimated_ms
        place = "below" if slowest < low else "above" if slowest > high else "within"
        notes.append(f"The slowest time is {place} the estimate.")
    counted = known(run.counted, format_count)
    counted += f" {_unit(run)} counted" * (run.counted is not None)
    stacks = (known(size, format_size) for size in (run.stack_bytes, run.emulated_stack_bytes))
    rows = [
        ("latency, median", format_time(run.latency_ms), ""),
        ("latency, slowest", format_time(slowest), known(run.estimated_ms, latency_range)),
        ("cycles", known(run.cycles, format_count), counted),
        ("stack", *stacks),
        ("workspace", format_size(run.workspace_bytes), ""),
    ]
    part = run.target or run.core or "a board"
    title = f"{run.artifact}, {run.source} on {run.port}: {part}{clock}, {run.kernels} kernels"
    return Table(title, ("figure", f">{run.source}", ">budget"), rows, [*notes, *run.notes])


def _stages(run: BoardRun) -> Table:
    total, rows = max(run.samples_ms), []
    for stage in run.stages:
        share = f"{stage.counted / run.counted:.1%}" if stage.counted and run.counted else "unknown"
        rows.append((stage.name, format_time(stage.ms), f"{stage.ms / total:.1%}", share))
    columns = ("stage", f">{run.source}", ">share", f">share of the counted {_unit(run)}")
    return Table("Time by stage", columns, rows)


def _published(run: BoardRun) -> list[Table]:
    if (paper := run.published) is None:
        return []
    times = map(format_time, (paper.t4_warm_ms, paper.t4_unwarmed_ms, run.latency_ms))
    return [
        Table(
            "Beside the paper's NVIDIA T4, per image",
            ("model", ">T4 warm, published", ">T4 unwarmed, published", f">here, {run.source}"),
            [(f"{paper.model}-{paper.dataset}", *times)],
            ["The T4 ran float32 Keras predict() at batch 32. The board runs one int8 image."],
        )
    ]
