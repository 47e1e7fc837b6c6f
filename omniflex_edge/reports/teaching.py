"""What a teacher did, as tables, as part of a page, and as files."""

from dataclasses import dataclass

from omniflex_edge.datasets.base import Pixels
from omniflex_edge.reports.evaluation.gallery import Exhibit, data_url
from omniflex_edge.reports.html.page import render
from omniflex_edge.reports.tables import Table, to_csv
from omniflex_edge.tasks.classify.teaching import LABELS_FILE, Opinion, TeacherReport
from omniflex_edge.teaching.review import Review

_LEFT_OUT = {
    "test_copies": "test pictures or near-copies of them",
    "validation_copies": "validation pictures or near-copies of them",
    "labelled_already": "among the training pictures",
    "repeated": "repeats",
    "unreadable": "unreadable",
    "of_no_class": "unlike every class",
}
_NAMED_CLASSES = 20


@dataclass(frozen=True)
class TeachingView:
    """What the macro `sections` of `teaching.html.j2` shows."""

    scores: Table
    doubted: list[Exhibit]
    label_next: list[Exhibit]

    @classmethod
    def of(cls, review: Review, accuracy: float) -> "TeachingView":
        report = review.report
        doubted = list(map(_exhibit, report.doubted, review.doubted))
        return cls(
            table(report, accuracy),
            doubted,
            list(map(_exhibit, report.label_next, review.label_next)),
        )


def table(report: TeacherReport, accuracy: float) -> Table:
    """`accuracy` is the final model's, on the test images."""
    counts, classes = report.pictures, report.model_labelled
    left_out = [f"{n:,} {text}" for name, text in _LEFT_OUT.items() if (n := getattr(counts, name))]
    each = ", ".join(f"{name} ({n:,})" for name, n in list(classes.items())[:_NAMED_CLASSES])
    rows = [
        ("the teacher", f"{report.teacher_validation:.1f}%", f"{report.teacher_test:.1f}%"),
        (
            "a plain model",
            f"{report.plain_validation:.1f}%",
            "" if report.used else f"{accuracy:.1f}%",
        ),
        *[("the student", "", f"{accuracy:.1f}%")] * report.used,
    ]
    notes = [
        report.verdict,
        f"Of {counts.total:,} unlabelled pictures, {counts.model_labelled:,} are model-labelled: "
        f"{each}{', ...' * (len(classes) > _NAMED_CLASSES)}.",
        f"Left out: {', '.join(left_out) or 'none'}.",
        f"{LABELS_FILE} has the teacher's answers. They may be wrong, and no score counts them.",
        *report.notes,
    ]
    held_out = ">held-out balanced accuracy" if report.balanced else ">held-out accuracy"
    return Table("Teacher and student", ("", held_out, ">test accuracy"), rows, notes)


def labels_file(review: Review) -> dict[str, str]:
    return {LABELS_FILE: to_csv(review.proposals)}


def files(review: Review, accuracy: float, subject: str) -> dict[str, str]:
    """For a run's folder."""
    page = render("teacher.html.j2", subject=subject, teaching=TeachingView.of(review, accuracy))
    return {"teacher.html": page} | labels_file(review)


def _exhibit(opinion: Opinion, pixels: Pixels) -> Exhibit:
    return Exhibit(
        data_url(pixels), opinion.file, opinion.label, opinion.proposed, opinion.probability, ""
    )
