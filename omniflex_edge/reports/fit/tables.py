"""A search as tables and sentences."""

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.reports.tables import Table
from omniflex_edge.search.board import footprint
from omniflex_edge.search.results import FitReport, Footprint, Trial, label
from omniflex_edge.support.units import format_size, format_time

_MODEL = ("model", "stem", ">heads", "position")
_COST = (">RAM", ">flash", ">latency")


def tables(report: FitReport) -> list[Table]:
    """For the terminal, where the result comes last."""
    return [*([_trials(report)] if report.trials else []), summary(report)]


def details(report: FitReport) -> list[Table]:
    if not report.winner:
        return tables(report)[:-1]
    classes = Table(
        "The winner's C library on the test images",
        ("class", ">precision", ">recall", ">F1", ">images"),
        [
            (c.label, f"{c.precision:.1f}", f"{c.recall:.1f}", f"{c.f1:.1f}", f"{c.support:,}")
            for c in report.winner.test.per_class
        ],
    )
    return [_trials(report), classes]


def subject(report: FitReport) -> str:
    return f"{report.dataset.name} on {report.target.name}"


def headline(report: FitReport) -> str:
    if not report.winner:
        return "Nothing fits"
    cost = footprint(report.winner.budget)
    return (
        f"{report.winner.test.accuracy:.2f}% on {report.dataset.test_images:,} test images, "
        f"in at most {format_time(cost.latency_ms[1])}"
    )


def shortfall(report: FitReport) -> str:
    assert report.closest
    return (
        f"no model fits {report.target.name} within these limits. The closest is "
        f"{label(report.closest.spec)}: its {' and its '.join(report.closest.reasons)} "
        f"({report.closest.cost.source}). Raise the limit, or try a smaller --size or --gray"
    )


def summary(report: FitReport) -> Table:
    limits, notes = report.limits, []
    latency = "none" if limits.latency_ms is None else format_time(limits.latency_ms)
    allowed = (format_size(limits.ram_bytes), format_size(limits.flash_bytes), latency)
    if winner := report.winner:
        row = ("winner", *_model(winner.trial.spec), *_cost(footprint(winner.budget)))
        notes += [
            f"The bundle is {winner.bundle}. Accuracy is that of its C library, measured once.",
            "RAM, flash and instructions are emulated; latency is estimated from the instructions "
            f"at {limits.mhz:g} MHz.",
            *(f"{note[0].upper()}{note[1:]}." for note in winner.budget.notes),
            _attention(report),
        ]
        if winner.trial.recipe.mirror:
            notes.append("It was trained on mirrored pictures too; --no-mirror prevents that.")
    else:
        assert report.closest
        row = ("closest", *_model(report.closest.spec), *_cost(report.closest.cost))
        notes.append(f"Its cost is {report.closest.cost.source}.")
    notes += [
        f"{label(miss.spec)} was passed over: under emulation its {' and its '.join(miss.reasons)}."
        for miss in report.rejected
    ]
    notes += report.failures
    if report.cut_short:
        notes.append(
            f"The time limit of {format_time(1000 * report.time_limit_seconds)} cut the search "
            "short: a longer --time may find a better model."
        )
    rows = [row, ("limit", *[""] * len(_MODEL), *allowed)]
    return Table(f"{subject(report)}: {headline(report)}", ("", *_MODEL, *_COST), rows, notes)


def csv_rows(report: FitReport) -> list[dict[str, object]]:
    return [
        {
            "round": trial.round,
            "model": trial.spec.model,
            "stem": trial.spec.stem_text,
            "heads": trial.spec.heads if trial.spec.has_attention else None,
            "position": trial.spec.position,
            "steps": trial.steps,
            "cut_short": trial.cut_short,
            "validation_accuracy": trial.validation_accuracy,
            "validation_images": trial.validation_images,
            "ram_bytes": trial.cost.ram_bytes,
            "flash_bytes": trial.cost.flash_bytes,
            "instructions": trial.cost.instructions,
            "latency_low_ms": trial.cost.latency_ms[0],
            "latency_high_ms": trial.cost.latency_ms[1],
            "cost_source": trial.cost.source,
        }
        for trial in report.trials
    ]


def _trials(report: FitReport) -> Table:
    def row(trial: Trial) -> tuple[str, ...]:
        return (
            str(trial.round),
            *_model(trial.spec),
            f"{trial.steps:,}{' (cut)' * trial.cut_short}",
            f"{trial.validation_accuracy:.2f}%",
            f"{trial.validation_images:,}",
            *_cost(trial.cost),
        )

    return Table(
        "Trainings, best first",
        (">round", *_MODEL, ">steps", ">validation", ">images", *_COST),
        [row(trial) for trial in report.trials],
        [
            "Validation accuracy is that of the int8 model. These costs are estimated from shapes.",
            f"Of {report.shapes_costed:,} shapes costed before training, "
            f"{report.shapes_pruned:,} were over the limits.",
        ],
    )


def _attention(report: FitReport) -> str:
    found = report.attention
    if found is None:
        return (
            "Whether attention pays at this budget is unknown: "
            "no round trained a fitting model both with it and without."
        )
    gap = abs(found.accuracy_with - found.accuracy_without)
    return (
        f"Attention {found.verdict} at this budget: after round {found.round} the best model with "
        f"it scores {found.accuracy_with:.2f}% on validation images, and the best without it "
        f"{found.accuracy_without:.2f}%."
        + f" That is within the sampling noise of {found.noise:.2f} points."
        * (gap <= found.noise)
    )


def _model(spec: ModelSpec) -> tuple[str, ...]:
    heads = str(spec.heads) if spec.has_attention else "-"
    return spec.model, spec.stem_text, heads, "yes" if spec.position else "no"


def _cost(cost: Footprint) -> tuple[str, ...]:
    latency = " to ".join(map(format_time, cost.latency_ms))
    return format_size(cost.ram_bytes), format_size(cost.flash_bytes), latency
