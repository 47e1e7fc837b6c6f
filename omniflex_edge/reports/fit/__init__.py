"""The report of `fit`."""

import base64

from omniflex_edge.reports import teaching
from omniflex_edge.reports.detection.page import DetectionView
from omniflex_edge.reports.evaluation.page import EvaluationView
from omniflex_edge.reports.fit import tables
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import to_csv, to_markdown
from omniflex_edge.search.results import FitReport
from omniflex_edge.teaching.review import Review


def files(
    report: FitReport,
    view: EvaluationView | DetectionView | None = None,
    review: Review | None = None,
) -> dict[str, str | bytes]:
    """Every form of the report, by file name. `view` is of the winner on the test images."""
    from omniflex_edge.reports.fit.plot import accuracy_against_latency

    plot, summary = accuracy_against_latency(report), tables.summary(report)
    details = tables.details(report)
    taught = review and report.winner and teaching.TeachingView.of(review, report.winner.accuracy)
    page = render(
        "fit.html.j2",
        subject=tables.subject(report),
        tone=tables.tone(report),
        headline=tables.headline(report),
        summary=summary,
        details=details[:1] if view else details,
        view=view,
        teaching=taught,
        score="F1" if report.detects else "Accuracy",
        plot=base64.b64encode(plot).decode(),
    )
    details += view.details if view else []
    markdown = to_markdown(
        f"Fit: {tables.subject(report)}", [summary, *tables.of_teacher(report), *details]
    )
    return {
        "fit.json": report.to_json(),
        "fit.md": f"{markdown}\n![The validation score against latency](fit.png)\n",
        "fit.csv": to_csv(tables.csv_rows(report)),
        "fit.html": page,
        "fit.png": plot,
        **(teaching.labels_file(review) if review else {}),
    }
