"""A detector's scores as tables, and what their reader needs first."""

from omniflex_edge.evaluation.detection import DetectionEvaluation
from omniflex_edge.reports.evaluation import verdict as common
from omniflex_edge.reports.tables import Table
from omniflex_edge.reports.verdict import Tone, Verdict
from omniflex_edge.tasks.detect.scores import Counted, DetectionScores


def tables(evaluation: DetectionEvaluation) -> list[Table]:
    """The verdict comes last, where a terminal leaves it in view."""
    scores = evaluation.unseen or evaluation.scores
    return [classes(scores), thresholds(evaluation), verdict(evaluation).as_table()]


def classes(scores: DetectionScores, title: str = "Classes") -> Table:
    def row(name: str, own: Counted, precision_over_all: float | None) -> tuple[str, ...]:
        shares = (own.precision, own.found), (own.recall, own.support), (own.f1, own.support)
        return (
            name,
            f"{own.support:,}",
            f"{own.found:,}",
            *(f"{share:.1f}%" if count else "" for share, count in shares),
            "" if precision_over_all is None else f"{precision_over_all:.1f}%",
            f"{own.count_error:.2f}",
            f"{own.count_bias:+.2f}",
        )

    rows = [row(c.label, c, c.average_precision) for c in scores.per_class if c.support or c.found]
    notes = [
        f"On {scores.images:,} pictures, at the threshold of {scores.threshold:g}. An object is "
        "a hit if it overlaps a real one of its class by half of their union (IoU 0.5).",
        "AP is the precision averaged over all recalls. The last row has the classes' mean, mAP.",
        "The count error is how far a picture's count is off, on average. The bias keeps its sign.",
    ]
    if absent := [c.label for c in scores.per_class if not c.support]:
        notes.append(f"Not tested, for lack of objects: {', '.join(absent)}.")
    numbers = "objects", "found", "precision", "recall", "F1", "AP", "count error", "bias"
    rows.append(row("all together", scores, scores.mean_average_precision))
    return Table(title, ("class", *(f">{name}" for name in numbers)), rows, notes)


def thresholds(evaluation: DetectionEvaluation) -> Table:
    marks = {evaluation.threshold: "chosen", evaluation.recommended_threshold: "the model's own"}
    rows = [
        (
            f"{row.threshold:g}",
            *(f"{share:.1f}%" for share in (row.precision, row.recall, row.f1)),
            f"{row.count_error:.2f}",
            marks.get(row.threshold, ""),
        )
        for row in evaluation.thresholds
    ]
    note = (
        "The model's own gave the best F1 on validation pictures. One that you choose from this "
        "table will score a little lower on other pictures."
    )
    columns = ">threshold", ">precision", ">recall", ">F1", ">count error", ""
    return Table("Thresholds", columns, rows, [note])


def verdict(evaluation: DetectionEvaluation) -> Verdict:
    scores = evaluation.unseen or evaluation.scores
    lines = [
        *common.failure_lines(evaluation),
        *scores.warnings,
        *common.learnt_lines(evaluation, f"F1 is {evaluation.scores.f1:.1f}%"),
        f"It finds {scores.hits:,} of {scores.support:,} objects, with "
        f"{scores.found - scores.hits:,} false alarms. Its mAP at IoU 0.5 is "
        f"{scores.mean_average_precision:.1f}%.",
        f"A picture has {scores.support / scores.images:.1f} objects on average, and its count "
        f"is off by {scores.count_error:.2f}.",
        *evaluation.label_faults,
    ]
    tone: Tone = "warn" if scores.warnings or evaluation.left_out else "plain"
    headline = f"{scores.text} on {scores.images:,} images{common.learnt_remark(evaluation)}"
    return Verdict("bad" if evaluation.failures or scores.learnt_nothing else tone, headline, lines)
