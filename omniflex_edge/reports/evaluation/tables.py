"""An evaluation as tables."""

from collections import Counter

from omniflex_edge.evaluation.results import Evaluated, Evaluation, ModelComparison
from omniflex_edge.reports.evaluation.verdict import of_evaluation
from omniflex_edge.reports.tables import Table

_MATRIX_CLASSES = 20
_MOST_MISTAKES = 20
_NAMED_CLASSES = 8


def tables(evaluation: Evaluation) -> list[Table]:
    """The verdict comes last, where a terminal leaves it in view."""
    return [
        classes(evaluation),
        confusion(evaluation) or mistakes(evaluation),
        thresholds(evaluation),
        empty_frames(evaluation),
        *([baseline(evaluation.baseline)] if evaluation.baseline else []),
        of_evaluation(evaluation).as_table(),
    ]


def subject(evaluation: Evaluated) -> str:
    return f"{evaluation.bundle} ({evaluation.format}) on {evaluation.source}"


def classes(evaluation: Evaluation) -> Table:
    scores = evaluation.unseen or evaluation.scores
    given = {row.predicted for row in evaluation.rows if row.unseen or not evaluation.unseen}
    poor = set(scores.poor_classes)
    notes = [
        "Recall is the share of a class's images that are found, and precision the share of its "
        "answers that are right.",
        f"The mean recall is {scores.balanced_accuracy:.2f}%. Always answering with the commonest "
        f"class would score {scores.guessing_accuracy:.2f}%.",
    ]
    if absent := [score.label for score in scores.per_class if not score.support]:
        more = f" and {len(absent) - _NAMED_CLASSES:,} more" * (len(absent) > _NAMED_CLASSES)
        notes.append(f"Not tested, for lack of images: {', '.join(absent[:_NAMED_CLASSES])}{more}.")
    rows = []
    for score in filter(lambda score: score.support, scores.per_class):
        precision = _percent(score.precision if score.label in given else None)
        remark = "poor recall" if score.label in poor else ""
        rows.append((score.label, f"{score.support:,}", _percent(score.recall), precision, remark))
    columns = ("class", ">images", ">recall", ">precision", "")
    return Table(f"Classes{_without_learnt(evaluation)}", columns, rows, notes)


def confusion(evaluation: Evaluation) -> Table | None:
    """None if there are too many classes to read a matrix of them."""
    names = evaluation.class_names
    if len(names) > _MATRIX_CLASSES:
        return None
    return Table(
        f"Confusion matrix{_with_learnt(evaluation)}",
        ("true \\ predicted", *(f">{name}" for name in names)),
        [
            (name, *(f"{count:,}" for count in counts))
            for name, counts in zip(names, evaluation.confusion, strict=True)
        ],
    )


def mistakes(evaluation: Evaluation) -> Table:
    pairs = Counter((r.label, r.predicted) for r in evaluation.rows if r.label != r.predicted)
    return Table(
        f"Commonest mistakes{_with_learnt(evaluation)}",
        ("true", "predicted", ">images"),
        [(*pair, f"{count:,}") for pair, count in pairs.most_common(_MOST_MISTAKES)],
        ["The JSON report has the whole confusion matrix."],
    )


def thresholds(evaluation: Evaluation) -> Table:
    marks = {evaluation.threshold: "chosen", evaluation.doubt.threshold: "recommended"}
    unknown, rows = [">unknown let through"] * bool(evaluation.unknown), []
    for row in evaluation.thresholds:
        mean = "" if row.mean_probability is None else f"{row.mean_probability:.3f}"
        kept = _percent(row.kept), _percent(row.accuracy), mean
        passed = [_percent(row.strangers_passed)] * len(unknown)
        rows.append((f"{row.threshold:g}", *kept, *passed, marks.get(row.threshold, "")))
    notes = [
        evaluation.doubt.origin,
        "No threshold catches a confident mistake, or an unknown object that resembles a class."
        + ("" if evaluation.unknown else " Measure the latter with `evaluate --unknown DIR`."),
    ]
    columns = (">threshold", ">images kept", ">their accuracy", ">their mean probability")
    return Table(f"Thresholds{_without_learnt(evaluation)}", (*columns, *unknown, ""), rows, notes)


def empty_frames(evaluation: Evaluation) -> Table:
    rows = []
    for row in evaluation.empty_frames:
        highest = f"{row.highest_probability:.3f}", evaluation.class_names[row.highest_class]
        rows.append((row.kind, str(row.frames), str(row.frames - row.answered), *highest))
    columns = ("kind", ">frames", '>"don\'t know"', ">highest probability", "for the class")
    return Table(f"Empty frames, at the threshold of {evaluation.threshold:g}", columns, rows)


def baseline(comparison: ModelComparison) -> Table:
    pairs = zip(comparison.scores.per_class, comparison.baseline_scores.per_class, strict=True)
    rows = []
    for ours, theirs in pairs:
        if ours.support:
            recalls = _percent(ours.recall), _percent(theirs.recall)
            change = f"{ours.recall - theirs.recall:+.1f}"
            rows.append((ours.label, f"{ours.support:,}", *recalls, change))
    columns = ("class", ">images", ">recall", ">baseline's recall", ">change")
    note = "Images that either model is known to have learnt are left out, as are near-copies."
    return Table(f"Against {comparison.bundle} ({comparison.format})", columns, rows, [note])


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}%"


def _without_learnt(evaluation: Evaluation) -> str:
    if evaluation.unseen and evaluation.left_out:
        return f", on the {evaluation.unseen.images:,} images that were not learnt"
    return _with_learnt(evaluation)


def _with_learnt(evaluation: Evaluation) -> str:
    counts = {"learnt images": evaluation.learnt_images, "near-copies": evaluation.near_copies}
    counted = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return f", counting {counted}" if counted else ""
