"""Runs, bundles and predictions as tables."""

from omniflex_edge.importers import pixels
from omniflex_edge.reports.tables import Table
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.formats import FORMATS
from omniflex_edge.store.manifest import Artifact, Manifest
from omniflex_edge.store.runs import Run
from omniflex_edge.support.units import format_size, format_time
from omniflex_edge.tasks.classify import empty


def run_table(run: Run) -> Table:
    record = run.record
    return Table(
        f"{run.path}: {record.parameters:,} parameters",
        ("class", ">precision", ">recall", ">F1", ">images"),
        [
            (c.label, f"{c.precision:.1f}", f"{c.recall:.1f}", f"{c.f1:.1f}", str(c.support))
            for c in record.test.per_class
        ],
        [
            f"Test accuracy {record.test.accuracy_text}, macro-F1 {record.test.f1:.2f}%. "
            f"Trained in {format_time(1000 * record.train_seconds)} on the {record.device}.",
            *record.notes,
            *record.test.warnings,
        ],
    )


def bundle_table(bundle: Bundle) -> Table:
    manifest, rows, notes = bundle.manifest, [], []
    for artifact in manifest.artifacts.values():
        check = artifact.verification
        own = [name for name in artifact.files if name.split("/")[0] == artifact.path]
        size = artifact.flash_bytes or sum((bundle.path / name).stat().st_size for name in own)
        rows.append(
            (
                artifact.path,
                artifact.precision,
                format_size(size),
                str(check.images),
                *map(_per_cent, (check.accuracy, check.float_accuracy, check.agreement)),
                f"{check.max_difference:.2g}",
            )
        )
        if artifact.flash_bytes:
            notes.append("The size of c is its flash on a Cortex-M4; `budget` gives other parts'.")
        if plan := artifact.plan:
            tiles = f" with {plan.tiles} tiles" if plan.tiles > 1 else ""
            notes.append(
                f"TFLite Micro arena {format_size(plan.arena_bytes)}{tiles}; {plan.reason}."
            )
    first = next(manifest.artifacts[name] for name in FORMATS if name in manifest.artifacts)
    other = "float" if first.verification.reference == "float" else "LiteRT"
    scores = (">accuracy", f">{other} accuracy", ">agreement", ">max difference")
    columns = ("file", "precision", ">size", ">test images", *scores)
    return Table(str(bundle.path), columns, rows, notes + _caveats(manifest, first))


def _caveats(manifest: Manifest, artifact: Artifact) -> list[str]:
    """What a reader must know before trusting the table, judged on one of its formats."""
    notes = list(manifest.notes)
    if manifest.spec.model == "imported":
        names = ", ".join(f"{n} {name}" for n, name in enumerate(manifest.class_names))
        notes.append(f"Its classes, in order: {names}.")
        if (taken := manifest.spec.pixel_range) is not None:
            notes.append(
                f"The file takes pixels as {pixels.text(taken)}. The export takes plain ones."
            )
    if credit := manifest.spec.credit:
        notes.append(credit)
    if interval := artifact.verification.interval:
        low, high = interval
        notes.append(f"The 95% interval of {artifact.path}'s accuracy is {low:.1f} to {high:.1f}%.")
    if artifact.empty_frames:
        notes.append(empty.summary(artifact.empty_frames))
    return [*notes, *artifact.verification.warnings]


def _per_cent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}%"
