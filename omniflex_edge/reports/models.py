"""Runs, bundles and predictions as tables."""

from omniflex_edge.evaluation.predictions import Predictions
from omniflex_edge.reports.tables import Table
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.runs import Run
from omniflex_edge.support.units import format_size, format_time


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
            f"Test accuracy {record.test.accuracy:.2f}%, macro-F1 {record.test.f1:.2f}%. "
            f"Trained in {format_time(1000 * record.train_seconds)} on the {record.device}."
        ],
    )


def bundle_table(bundle: Bundle) -> Table:
    rows, notes = [], []
    for artifact in bundle.manifest.artifacts.values():
        check = artifact.verification
        own = [name for name in artifact.files if name.split("/")[0] == artifact.path]
        rows.append(
            (
                artifact.path,
                artifact.precision,
                format_size(sum((bundle.path / name).stat().st_size for name in own)),
                str(check.images),
                f"{check.accuracy:.1f}%",
                f"{check.float_accuracy:.1f}%",
                f"{check.agreement:.1f}%",
                f"{check.max_difference:.2g}",
            )
        )
        if plan := artifact.plan:
            tiles = f" with {plan.tiles} tiles" if plan.tiles > 1 else ""
            notes.append(
                f"TFLite Micro arena {format_size(plan.arena_bytes)}{tiles}; {plan.reason}."
            )
    scores = (">accuracy", ">float accuracy", ">agreement", ">max difference")
    return Table(
        str(bundle.path), ("file", "precision", ">size", ">test images", *scores), rows, notes
    )


def predictions_table(predictions: Predictions) -> Table:
    return Table(
        f"Predictions of the {predictions.format} export",
        ("file", ">class", "label", ">probability"),
        [
            (row.file, str(row.index), row.label, f"{row.probability:.3f}")
            for row in predictions.rows
        ],
    )
