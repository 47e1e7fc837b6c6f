"""A detector's evaluation as a page, as part of another page, and as its other files."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, get_args

from omniflex_edge.datasets.base import Pixels
from omniflex_edge.evaluation.detection import DetectionEvaluation, Outcome, ScoredPicture
from omniflex_edge.reports.detection import tables
from omniflex_edge.reports.evaluation.gallery import data_url
from omniflex_edge.reports.evaluation.tables import subject
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import Table, to_csv, to_markdown

MOST_SHOWN = 24


class Exhibit(NamedTuple):
    source: str
    """A data URL."""
    file: str
    row: ScoredPicture


@dataclass(frozen=True)
class DetectionView:
    """What the macro `sections` of its `TEMPLATE` shows."""

    TEMPLATE: ClassVar[str] = "detection.html.j2"

    evaluation: DetectionEvaluation
    classes: Table
    thresholds: Table
    worst: list[Exhibit]
    wrong: int
    """How many pictures have a miss or a false alarm."""

    @classmethod
    def of(cls, evaluation: DetectionEvaluation, pixels: Pixels) -> "DetectionView":
        """`pixels` has an image for each row."""
        rows = evaluation.rows
        errors = {at: n for at, row in enumerate(rows) if (n := len(row.boxes) - row.count("hit"))}
        worst = [
            Exhibit(
                data_url(pixels[at], max(pixels.shape[1:3])),
                evaluation.short_name(rows[at].file),
                rows[at],
            )
            for at in sorted(errors, key=lambda at: -errors[at])[:MOST_SHOWN]
        ]
        classes, thresholds, _ = tables.tables(evaluation)
        return cls(evaluation, classes, thresholds, worst, len(errors))

    @property
    def details(self) -> list[Table]:
        return [self.thresholds]


def files(evaluation: DetectionEvaluation, pixels: Pixels) -> dict[str, str]:
    """Every form of the report, by file name."""
    *details, verdict = tables.tables(evaluation)
    rows = [
        row.model_dump(exclude={"boxes"})
        | dict(
            zip(("hits", "misses", "false_alarms"), map(row.count, get_args(Outcome)), strict=True)
        )
        for row in evaluation.rows
    ]
    return {
        "evaluate.html": render(
            "evaluate.html.j2",
            subject=subject(evaluation),
            verdict=tables.verdict(evaluation),
            view=DetectionView.of(evaluation, pixels),
            let_through=None,
        ),
        "evaluate.json": evaluation.to_json(),
        "evaluate.md": to_markdown(f"Evaluation: {subject(evaluation)}", [verdict, *details]),
        "evaluate.csv": to_csv(rows),
    }
