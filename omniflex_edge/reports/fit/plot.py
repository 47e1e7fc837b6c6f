"""The plot of a search."""

import io

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from omniflex_edge.models.spec import MODELS
from omniflex_edge.search.results import FitReport

_MODELS = (*MODELS, "plain")
_COLOURS = dict(zip(_MODELS, ("#1f66c1", "#108573", "#c95a0c", "#8b4bbf"), strict=True))
_SHAPES = dict(zip(_MODELS, "o^sD", strict=True))
_SIZES = {1: 4.0, 2: 7.0, 3: 10.5}


def accuracy_against_latency(report: FitReport) -> bytes:
    """A PNG with a point for each training. Those of one model lie above one another."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    scored = [trial for trial in report.trials if not trial.refit]
    for trial in reversed(scored):
        axes.errorbar(
            trial.cost.latency_ms[1],
            trial.score,
            trial.validation_error,
            elinewidth=0.8,
            markerfacecolor="white" if trial.spec.backbone else _COLOURS[trial.spec.model],
            marker=_SHAPES[trial.spec.model],
            color=_COLOURS[trial.spec.model],
            markersize=_SIZES[trial.round],
            alpha=0.8,
        )
    keys = [
        Line2D([], [], ls="", marker=_SHAPES[model], color=_COLOURS[model], label=model)
        for model in _MODELS
        if any(trial.spec.model == model for trial in report.trials)
    ] + [
        Line2D([], [], ls="", marker="o", color="gray", ms=_SIZES[round], label=f"round {round}")
        for round in sorted({trial.round for trial in scored})
    ]
    if any(trial.spec.backbone for trial in scored):
        keys.append(Line2D([], [], ls="", marker="o", c="gray", mfc="white", label="pretrained"))
    if winner := report.winner:
        place = winner.trial.cost.latency_ms[1], winner.trial.score
        keys += axes.plot(*place, "ko", ms=17, mfc="none", label="winner")
    if report.closest:
        keys.append(axes.axvline(report.closest.cost.latency_ms[1], c="gray", label="closest"))
    slowest = max((trial.cost.latency_ms[1] for trial in report.trials), default=float("inf"))
    # A limit far beyond every model would squeeze them all against the axis.
    if (limit := report.limits.latency_ms) is not None and limit < 3 * slowest:
        keys.append(axes.axvline(limit, color="#ab2420", linestyle="--", label="limit"))
    axes.margins(y=0.08)
    axes.set_xlim(0, 1.03 * axes.get_xlim()[1])
    axes.set_xlabel("Estimated latency, slow end (ms)")
    balanced = {trial.balanced_accuracy is not None for trial in scored} == {True}
    score = "F1" if report.detects else "accuracy"
    axes.set_ylabel(f"{'Balanced v' if balanced else 'V'}alidation {score} (%) ± standard error")
    axes.set_title(f"{report.target.core} at {report.limits.mhz:g} MHz")
    axes.grid(alpha=0.3)
    figure.legend(handles=keys, loc="outside right upper", frameon=False, labelspacing=0.9)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
