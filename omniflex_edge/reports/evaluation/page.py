"""An evaluation as a page, as part of another page, and as its other files."""

from dataclasses import dataclass
from typing import ClassVar

from omniflex_edge.datasets.base import Pixels
from omniflex_edge.evaluation.results import Evaluation
from omniflex_edge.reports.evaluation import gallery, tables
from omniflex_edge.reports.evaluation.verdict import of_evaluation
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import Table, to_csv, to_markdown


@dataclass(frozen=True)
class EvaluationView:
    """What the macro `sections` of its `TEMPLATE` shows."""

    TEMPLATE: ClassVar[str] = "evaluation.html.j2"

    evaluation: Evaluation
    classes: Table
    matrix: Table | None
    mistakes: Table
    thresholds: Table
    empty_frames: Table
    baseline: Table | None
    wrong: gallery.Gallery

    @classmethod
    def of(cls, evaluation: Evaluation, pixels: Pixels) -> "EvaluationView":
        """`pixels` has an image for each row."""
        return cls(
            evaluation,
            tables.classes(evaluation),
            tables.confusion(evaluation),
            tables.mistakes(evaluation),
            tables.thresholds(evaluation),
            tables.empty_frames(evaluation),
            tables.baseline(evaluation.baseline) if evaluation.baseline else None,
            gallery.wrong(evaluation, pixels),
        )

    @property
    def details(self) -> list[Table]:
        return [self.thresholds, self.empty_frames]


def files(evaluation: Evaluation, pixels: Pixels, unknown: Pixels) -> dict[str, str]:
    """Every form of the report, by file name."""
    *details, verdict = tables.tables(evaluation)
    subject = tables.subject(evaluation)
    return {
        "evaluate.html": render(
            "evaluate.html.j2",
            subject=subject,
            verdict=of_evaluation(evaluation),
            view=EvaluationView.of(evaluation, pixels),
            let_through=gallery.let_through(evaluation, unknown) if evaluation.unknown else None,
        ),
        "evaluate.json": evaluation.to_json(),
        "evaluate.md": to_markdown(f"Evaluation: {subject}", [verdict, *details]),
        "evaluate.csv": to_csv([row.model_dump() for row in evaluation.rows]),
    }
