"""Runs and bundles as tables."""

from dataclasses import replace

from omniflex_edge.importers import pixels
from omniflex_edge.reports.detection import tables as detection
from omniflex_edge.reports.tables import Table
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import FORMATS
from omniflex_edge.store.manifest import Artifact, Manifest, OutputError, largest_rise
from omniflex_edge.store.runs import Run
from omniflex_edge.support.units import format_size, format_time
from omniflex_edge.tasks.classify import empty
from omniflex_edge.tasks.detect.scores import DetectionScores

_REFERENCES = {"float": "float", "litert": "LiteRT", "onnxruntime": "onnxruntime"}
_NAMED_CLASSES = 40


def run_table(run: Run) -> Table:
    record, title = run.record, f"{run.path}: {run.record.parameters:,} parameters"
    trained = f"Trained in {format_time(1000 * record.train_seconds)} on the {record.device}."
    if isinstance(record.test, DetectionScores):
        table = detection.classes(record.test, title)
        notes = f"Test {record.test.text}. {trained}", *record.notes, *record.test.warnings
        return replace(table, notes=[*table.notes, *notes])
    return Table(
        title,
        ("class", ">precision", ">recall", ">F1", ">images"),
        [
            (c.label, f"{c.precision:.1f}", f"{c.recall:.1f}", f"{c.f1:.1f}", str(c.support))
            for c in record.test.per_class
        ],
        [
            f"Test accuracy {record.test.accuracy_text}, macro-F1 {record.test.f1:.2f}%. {trained}",
            *record.notes,
            *record.test.warnings,
        ],
    )


def bundle_table(bundle: Bundle) -> Table:
    manifest, rows, notes = bundle.manifest, [], []
    detects = manifest.task.kind == "detect"
    for artifact in manifest.artifacts.values():
        check = artifact.verification
        own = [name for name in artifact.files if name.split("/")[0] == artifact.path]
        size = artifact.flash_bytes or sum((bundle.path / name).stat().st_size for name in own)
        scores = (check.f1, check.float_f1) if detects else (check.accuracy, check.float_accuracy)
        row = artifact.path, artifact.precision, format_size(size), str(check.images)
        rows += [(*row, *_output_error(error)) for error in check.outputs] or [
            (
                *row,
                *map(_per_cent, (*scores, check.agreement)),
                f"{check.max_difference:.2g}",
            )
        ]
        if check.layer_errors:
            worst = largest_rise(check.layer_errors)
            notes.append(
                f"The error of {artifact.path} grows most at {worst.layer}, to {worst.error:.1f}% "
                "of that layer's RMS. The manifest has every layer's."
            )
        if artifact.flash_bytes:
            notes.append("The size of c is its flash on a Cortex-M4; `budget` gives other parts'.")
        if artifact.optimize == "speed":
            notes.append("The C is optimized for speed. --optimize balanced takes less memory.")
        if plan := artifact.plan:
            tiles = f" with {plan.tiles} tiles" if plan.tiles > 1 else ""
            notes.append(
                f"TFLite Micro arena {format_size(plan.arena_bytes)}{tiles}; {plan.reason}."
            )
    first = next(manifest.artifacts[name] for name in FORMATS if name in manifest.artifacts)
    other = _REFERENCES[first.verification.reference]
    score = "F1" if detects else "accuracy"
    columns = ">test images", f">{score}", f">{other} {score}", ">agreement", ">max difference"
    if manifest.task.kind == "raw":
        columns = ">inputs", "output", ">RMS error", ">of its spread", ">max difference"
        notes.append(
            f"Integer formats are set against the model in {other}. An output's spread is how "
            "much it varies from one input to the next."
        )
    notes += _caveats(manifest, first)
    return Table(str(bundle.path), ("file", "precision", ">size", *columns), rows, notes)


def _output_error(error: OutputError) -> tuple[str, ...]:
    share = _per_cent(100 * error.share if error.spread else None)
    return error.name, f"{error.rms:.2g}", share, f"{error.largest:.2g}"


def _caveats(manifest: Manifest, artifact: Artifact) -> list[str]:
    """What a reader must know before trusting the table, judged on one of its formats."""
    notes = list(manifest.notes)
    if manifest.spec.model == "imported" and (every := manifest.class_names):
        names = ", ".join(f"{n} {name}" for n, name in enumerate(every[:_NAMED_CLASSES]))
        more = f", and {len(every) - _NAMED_CLASSES:,} more" * (len(every) > _NAMED_CLASSES)
        notes.append(f"Its classes, in order: {names}{more}.")
        if (taken := manifest.spec.pixel_range) is not None:
            notes.append(
                f"The file takes pixels as {pixels.text(taken)}. The export takes plain ones."
            )
    if credit := manifest.spec.credit:
        notes.append(credit)
    if interval := artifact.verification.interval:
        low, high = interval
        score = "F1" if manifest.task.kind == "detect" else "accuracy"
        notes.append(f"The 95% interval of {artifact.path}'s {score} is {low:.1f} to {high:.1f}%.")
    if artifact.empty_frames:
        notes.append(empty.summary(artifact.empty_frames))
    return [*notes, *artifact.verification.warnings]


def _per_cent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}%"
