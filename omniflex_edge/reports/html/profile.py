"""The page of a profile."""

from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.profiling.timings import ProfileReport, ProfileRow
from omniflex_edge.reports import profile, verdict
from omniflex_edge.reports.html import budget
from omniflex_edge.reports.html.charts import Bar, LogAxis, Mark, Point, Span
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.profile import milliseconds, runtime_label
from omniflex_edge.support.units import format_count

_LONE_FILE = len(MODELS)
_SERIES = 6


def page(report: ProfileReport) -> str:
    runtimes = dict.fromkeys(map(runtime_label, report.rows))
    series = {name: index % _SERIES for index, name in enumerate(runtimes)}
    points, times = list[Point](), list[float]()
    spans: dict[str, list[Span]] = {}
    accuracies: dict[str, list[Bar]] = {}
    for name, row in zip(profile.labels(report), report.rows, strict=True):
        runtime = runtime_label(row)
        warm, unwarmed = row.timing.warm.mean_ms, row.timing.unwarmed_ms
        times += warm, unwarmed
        if row.executed_macs:
            title = f"{name}, {runtime}: {_figures(row.executed_macs, warm)}, measured"
            points.append(Point(row.executed_macs, warm, Mark(_shape(row), series[runtime]), title))
        text = f"{milliseconds(warm)}{'*' * row.timing.noisy} / {milliseconds(unwarmed)}"
        spans.setdefault(name, []).append(Span(runtime, warm, unwarmed, text, series[runtime]))
        if row.accuracy is not None and row.agreement is not None:
            text = f"{row.accuracy:.1f}% ({row.agreement:.1f}%)"
            bar = Bar(_format(row), row.accuracy, text, series[runtime])
            # One file may be timed several ways, but has one accuracy.
            if all(other.label != bar.label for other in accuracies.setdefault(name, [])):
                accuracies[name].append(bar)
    unplotted = len(report.rows) - len(points)
    points += _published(report)
    shapes = {row.model if row.dataset else "other file": _shape(row) for row in report.rows}
    return render(
        "profile.html.j2",
        report=report,
        verdict=verdict.of_profile(report),
        budget=budget.view(report.budget),
        series=series,
        shapes=shapes,
        points=points,
        unplotted=unplotted,
        macs_axis=LogAxis.around(point.x for point in points),
        latency_axis=LogAxis.around(point.y for point in points),
        spans=spans,
        spans_axis=LogAxis.around(times),
        accuracies=accuracies,
        latency=profile.latency_table(report),
        failed=profile.failure_tables(report),
        published=profile.published_tables(report),
        formats=profile.formats_table(report),
    )


def _published(report: ProfileReport) -> list[Point]:
    """The paper ran stock layers, so its points stand at their MACs and not at the folded ones."""
    points = []
    for name, row in profile.published(report).items():
        macs = paper.SETUPS[row.dataset].spec(row.model).macs.total
        title = f"{name}, Keras predict() on a T4: {_figures(macs, row.t4_warm_ms)}, published"
        points.append(Point(macs, row.t4_warm_ms, Mark(MODELS.index(row.model), None), title))
    return points


def _shape(row: ProfileRow) -> int:
    return MODELS.index(row.model) if row.dataset and row.model in MODELS else _LONE_FILE


def _format(row: ProfileRow) -> str:
    return f"{row.format.removesuffix('-float32')} {row.precision}"


def _figures(macs: int, time: float) -> str:
    return f"{format_count(macs)} MACs, {milliseconds(time)} ms"
