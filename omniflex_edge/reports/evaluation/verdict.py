"""What a reader of an evaluation needs first."""

from omniflex_edge.evaluation.results import Evaluated, Evaluation, ModelComparison
from omniflex_edge.reports.verdict import Tone, Verdict
from omniflex_edge.tasks.classify import empty

_SIGNIFICANT = 0.05
_MOST_FAILURES = 8


def of_evaluation(evaluation: Evaluation) -> Verdict:
    scores, failures = evaluation.unseen or evaluation.scores, evaluation.failures
    headline = f"Accuracy {scores.accuracy_text} on {scores.images:,} images"
    headline += learnt_remark(evaluation)
    lines = [*failure_lines(evaluation), *scores.warnings]
    lines += learnt_lines(evaluation, f"the accuracy is {evaluation.accuracy:.2f}%")
    if evaluation.baseline:
        lines.append(comparison_line(evaluation.baseline))
    lines += [_threshold_line(evaluation), empty.summary(evaluation.empty_frames)]
    tone: Tone = "plain"
    if failures or scores.learnt_nothing:
        tone = "bad"
    elif scores.warnings or evaluation.left_out or _is_worse(evaluation.baseline):
        tone = "warn"
    return Verdict(tone, headline, lines)


def comparison_line(comparison: ModelComparison) -> str:
    ours, theirs = comparison.scores, comparison.baseline_scores
    if comparison.p_value >= _SIGNIFICANT:
        outcome = "No clear difference from"
    else:
        outcome = "Worse than" if _is_worse(comparison) else "Better than"
    return (
        f"{outcome} the baseline: {ours.accuracy:.2f}% against {theirs.accuracy:.2f}% on "
        f"{ours.images:,} images, with {comparison.gained:,} gained and {comparison.lost:,} lost "
        f"(McNemar's p = {comparison.p_value:.2g})."
    )


def _is_worse(comparison: ModelComparison | None) -> bool:
    return bool(
        comparison and comparison.p_value < _SIGNIFICANT and comparison.lost > comparison.gained
    )


def failure_lines(evaluation: Evaluated) -> list[str]:
    lines = [f"Gate missed: {failure}." for failure in evaluation.failures[:_MOST_FAILURES]]
    more = len(evaluation.failures) - _MOST_FAILURES
    return lines + [f"{more:,} more classes missed a gate."] * (more > 0)


def learnt_remark(evaluation: Evaluated) -> str:
    """What follows the number of images that a score is of."""
    if evaluation.left_out == evaluation.images:
        return " THAT WERE ALL LEARNT" + " OR ARE NEAR-COPIES" * bool(evaluation.near_copies)
    return " that were not learnt" * bool(evaluation.left_out)


def learnt_lines(evaluation: Evaluated, score_of_all: str) -> list[str]:
    lines = []
    if evaluation.left_out:
        facts = {
            "the model learnt from {:,} of the {:,} images": evaluation.learnt_images,
            "{:,} of the {:,} images are near-copies of learnt ones": evaluation.near_copies,
        }
        found = ", and ".join(text.format(n, evaluation.images) for text, n in facts.items() if n)
        outcome = "So no figure here says how it does on new ones"
        if evaluation.left_out < evaluation.images:
            outcome = f"With those counted, {score_of_all}"
        lines.append(f"Warning: {found}. {outcome}.")
    if not evaluation.learnt_known:
        lines.append(
            "It cannot be known which images this model learnt from. If any of those are among "
            "these, the score is too good."
        )
    return lines


def _threshold_line(evaluation: Evaluation) -> str:
    (row,) = (row for row in evaluation.thresholds if row.threshold == evaluation.threshold)
    line = f"At the threshold of {row.threshold:g}, {row.kept:.1f}% of the images get a class"
    if row.accuracy is not None:
        line += f", and {row.accuracy:.1f}% of those are right"
    if row.strangers_passed is not None:
        line += (
            f". {row.strangers_passed:.1f}% of {len(evaluation.unknown):,} unknown pictures get "
            "a class too"
        )
    return f"{line}."
