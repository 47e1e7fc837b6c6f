"""A search as tables and sentences."""

from collections.abc import Iterator, Sequence

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.reports import teaching
from omniflex_edge.reports.budget import from_frame
from omniflex_edge.reports.detection import tables as detection
from omniflex_edge.reports.tables import Table
from omniflex_edge.reports.verdict import Tone
from omniflex_edge.search.board import FIRMWARE_SHARE, footprint
from omniflex_edge.search.results import FitReport, Footprint, Trial, Winner, label
from omniflex_edge.support.units import format_size, format_time
from omniflex_edge.tasks.classify import empty
from omniflex_edge.tasks.detect.scores import DetectionScores

_CLASSIFIER = ("model", "backbone or stem", ">heads", "position")
_DETECTOR = ("model", "backbone or stem", ">input", ">stride", ">width")
_COST = (">RAM", ">flash", ">latency")


def tables(report: FitReport) -> list[Table]:
    """For the terminal, where the result comes last."""
    return [*([_trials(report)] if report.trials else []), *of_teacher(report), summary(report)]


def of_teacher(report: FitReport) -> list[Table]:
    if not (report.teacher and report.winner):
        return []
    return [teaching.table(report.teacher, report.winner.accuracy)]


def details(report: FitReport) -> list[Table]:
    if not report.winner:
        return tables(report)[:-1]
    title = "The winner's integer model on the test images"
    if isinstance(test := report.winner.test, DetectionScores):
        return [_trials(report), detection.classes(test, title)]
    classes = Table(
        title,
        ("class", ">precision", ">recall", ">F1", ">images"),
        [
            (c.label, f"{c.precision:.1f}", f"{c.recall:.1f}", f"{c.f1:.1f}", f"{c.support:,}")
            for c in test.per_class
        ],
    )
    return [_trials(report), classes]


def subject(report: FitReport) -> str:
    return f"{report.dataset.name} on {report.target.name}"


def headline(report: FitReport) -> str:
    if not report.winner:
        return "Nothing fits"
    cost = footprint(report.winner.budget)
    test = report.winner.test
    score = test.text if isinstance(test, DetectionScores) else test.accuracy_text
    return (
        f"{'NO BETTER THAN GUESSING, ' * test.learnt_nothing}{score} on "
        f"{test.images:,} test images, in at most {format_time(cost.latency_ms[1])}"
        f"{from_frame(report.winner.budget)}"
    )


def tone(report: FitReport) -> Tone:
    if not report.winner or report.winner.test.learnt_nothing:
        return "bad"
    return "warn" if report.winner.test.warnings else "good"


def shortfall(report: FitReport) -> str:
    assert report.closest
    return (
        f"no model fits {report.target.name} within these limits. The closest is "
        f"{label(report.closest.spec)}: its {' and its '.join(report.closest.reasons)} "
        f"({report.closest.cost.source}). Raise the limit, or try a smaller --size or --gray"
        + ". That includes converting the frame, which a smaller --frame speeds up"
        * bool(report.limits.frame)
    )


def summary(report: FitReport) -> Table:
    limits, notes = report.limits, []
    latency = "none" if limits.latency_ms is None else format_time(limits.latency_ms)
    allowed = (format_size(limits.ram_bytes), format_size(limits.flash_bytes), latency)
    if winner := report.winner:
        row = ("winner", *_model(winner.trial.spec), *_cost(footprint(winner.budget)))
        notes += [
            *winner.test.warnings,
            f"The bundle is {winner.bundle}. Accuracy is measured once, on the bit-exact NumPy "
            "reference of its C library.",
            f"Its cost is emulated, and its latency estimated from that at {limits.mhz:g} MHz.",
            *(f"{note[0].upper()}{note[1:]}." for note in winner.budget.notes),
            *_about(winner),
            *([report.teacher.verdict] if report.teacher else []),
            _attention(report),
        ]
    else:
        assert report.closest
        row = ("closest", *_model(report.closest.spec), *_cost(report.closest.cost))
        notes.append(f"Its cost is {report.closest.cost.source}.")
    if limits.frame:
        notes.append(f"Every cost includes converting a {limits.frame} frame.")
    notes.append(_left(report))
    notes += [
        f"{label(miss.spec)} was passed over: under emulation its {' and its '.join(miss.reasons)}."
        for miss in report.rejected
    ]
    notes += [*report.notes, *report.failures]
    if report.cut_short:
        whole = winner and winner.trial.round == 3 and not winner.trial.cut_short
        notes.append(
            f"The time limit of {format_time(1000 * report.time_limit_seconds)} cut "
            f"{'some other trainings' if whole else 'the search'} short: a longer --time may find "
            "a better model."
        )
    columns = _columns(report)
    rows = [row, ("limit", *[""] * len(columns), *allowed)]
    return Table(f"{subject(report)}: {headline(report)}", ("", *columns, *_COST), rows, notes)


def _columns(report: FitReport) -> tuple[str, ...]:
    return _DETECTOR if report.detects else _CLASSIFIER


def _left(report: FitReport) -> str:
    target, limits = report.target, report.limits
    return (
        f"The limits leave {format_size(target.ram_bytes - limits.ram_bytes)} of RAM and "
        f"{format_size(target.flash_bytes - limits.flash_bytes)} of flash for the rest of the "
        f"firmware. That is {FIRMWARE_SHARE:.0%} of each, unless --max-ram or --max-flash is given."
    )


def csv_rows(report: FitReport) -> list[dict[str, object]]:
    return [
        {
            "round": trial.round,
            "model": trial.spec.model,
            "stem": trial.spec.stem_text,
            "keep": trial.spec.keep,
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
            "cycles": trial.cost.cycles,
            "backbone": trial.spec.backbone and str(trial.spec.backbone),
            "folds": trial.folds,
            "refit": trial.refit,
            "balanced_accuracy": trial.balanced_accuracy,
            "validation_error": trial.validation_error,
        }
        | (_cells(trial) if trial.spec.cells else {})
        for trial in report.trials
    ]


def _cells(trial: Trial) -> dict[str, object]:
    size, stride, width = _model(trial.spec)[2:]
    return {"size": size, "stride": stride, "width": width, "validation_f1": trial.validation_f1}


def _trials(report: FitReport) -> Table:
    def row(trial: Trial) -> tuple[str, ...]:
        return (
            str(trial.round),
            *_model(trial.spec),
            f"{trial.steps:,}{' (cut)' * trial.cut_short}",
            "-" if trial.refit else f"{trial.score:.2f}% ± {trial.validation_error or 0:.2f}",
            "-" if trial.refit else f"{trial.validation_images:,}",
            *_cost(trial.cost),
        )

    is_taught = report.teacher and report.teacher.used
    method = _balancing(report.trials)
    method += [
        "The images are few, so they were cross-validated. The last round learns from "
        + ("the teacher, and is validated on only a few." if is_taught else "them all.")
    ] * report.cross_validated
    method += ["Validation is by F1 at IoU 0.5, at each model's best threshold."] * report.detects
    return Table(
        "Trainings, best first",
        (">round", *_columns(report), ">steps", ">validation", ">images", *_COST),
        [row(trial) for trial in report.trials],
        [
            *method,
            "Validation scores the float model in round 1 and the int8 model after it, ± one "
            "standard error. Within that of the best, the lower loss ranks higher.",
            "These costs are estimated from shapes.",
            f"Of {report.shapes_costed:,} shapes costed before training, "
            f"{report.shapes_pruned:,} were over the limits.",
        ],
    )


def _balancing(trials: Sequence[Trial]) -> list[str]:
    """A student's classes are those of the teacher's answers, which the labels need not share."""
    balanced = [trial for trial in trials if trial.balanced_accuracy is not None]
    by = "by balanced accuracy: their mean recall."
    if not balanced:
        return []
    if len(balanced) == len(trials):
        return [f"The classes are uneven, so validation is {by}"]
    if balanced[0].recipe.teacher:
        return [f"The model-labelled classes are uneven, so a student's validation is {by}"]
    return [f"The labelled classes are uneven, so a plain model's validation is {by}"]


def _about(winner: Winner) -> Iterator[str]:
    trial = winner.trial
    if isinstance(test := winner.test, DetectionScores):
        yield (
            f"At its threshold of {test.threshold:g} it finds {test.hits:,} of {test.support:,} "
            f"objects, with {test.found - test.hits:,} false alarms. A picture's count is off by "
            f"{test.count_error:.2f} on average, and its mAP is {test.mean_average_precision:.1f}%."
        )
    elif trial.recipe.balance and not trial.recipe.teacher:
        yield (
            "The training classes are uneven. Balanced accuracy, their mean recall on the test "
            f"images, is {test.balanced_accuracy:.2f}%."
        )
    if winner.optimize == "speed":
        yield "Its C is optimized for speed. --optimize balanced takes less memory."
    if backbone := trial.spec.backbone:
        yield f"Its backbone is from {backbone.origin} (licence: {backbone.licence or 'unknown'})."
    if trial.recipe.mirror:
        yield "It was trained on mirrored pictures too; --no-mirror prevents that."
    if winner.empty_frames:
        yield (
            f"The recommended threshold is {trial.doubt.threshold:g}. "
            + empty.summary(winner.empty_frames)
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
        + f" That is within the noise of {found.noise:.2f} points, so the simpler kind wins."
        * (gap <= found.noise)
    )


def _model(spec: ModelSpec) -> tuple[str, ...]:
    if spec.cells:
        trunk, size = str(spec.backbone or spec.stem_text), "{}x{}".format(*spec.input_shape)
        return spec.model, trunk, size, str(spec.cells.stride), str(spec.cells.width)
    heads = str(spec.heads) if spec.has_attention else "-"
    model = spec.model + spec.variant_text
    return model, str(spec.backbone or spec.stem_text), heads, "yes" if spec.position else "no"


def _cost(cost: Footprint) -> tuple[str, ...]:
    latency = " to ".join(map(format_time, cost.latency_ms))
    return format_size(cost.ram_bytes), format_size(cost.flash_bytes), latency
