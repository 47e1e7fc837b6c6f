"""What `predict` found, as a table."""

import numpy as np

from omniflex_edge.evaluation.predictions import (
    Detections,
    PictureObjects,
    Prediction,
    Predictions,
    RawPredictions,
    SampleOutputs,
)
from omniflex_edge.reports.tables import Table

_SHOWN_VALUES = 6


def predictions_table(predictions: Predictions | RawPredictions | Detections) -> Table:
    title = f"Predictions of the {predictions.format} export"
    if isinstance(predictions, Detections):
        return _objects(title, predictions)
    if isinstance(predictions, RawPredictions):
        lines = [(_name(row), *map(_values, row.outputs)) for row in predictions.rows]
        is_cut = any(np.size(y) > _SHOWN_VALUES for y in predictions.rows[0].outputs)
        notes = ["--json and --save-output give every value."] * is_cut
        return Table(
            title, ("file", *(f" {name}" for name in predictions.output_names)), lines, notes
        )
    rows = [
        (
            _name(row),
            str(row.index),
            row.label,
            f"{row.probability:.3f}",
            "not sure" * (not row.sure),
        )
        for row in predictions.rows
    ]
    unsure = sum(not row.sure for row in predictions.rows)
    note = (
        f"Not sure of {unsure:,} of {len(rows):,}: the probability is below the "
        f"threshold of {predictions.threshold:g}."
    )
    return Table(
        title, ("file", ">class", "label", ">probability", ""), rows, [note] * bool(unsure)
    )


def _objects(title: str, found: Detections) -> Table:
    rows, notes = [], []
    for row in found.rows:
        for each in row.objects:
            box = map(str, (each.left, each.top, each.width, each.height))
            rows.append((_name(row), str(each.index), each.label, f"{each.probability:.2f}", *box))
        counts = ", ".join(f"{count:,} {label}" for label, count in row.counts.items())
        notes.append(f"{_name(row)}: {counts or 'no objects'}.")
    notes.append(f"Boxes are in the picture's pixels, at the threshold of {found.threshold:g}.")
    columns = "file", ">class", "label", ">probability", ">left", ">top", ">width", ">height"
    return Table(title, columns, rows, notes)


def _name(row: Prediction | SampleOutputs | PictureObjects) -> str:
    return row.file if row.sample is None else f"{row.file}[{row.sample}]"


def _values(output: list) -> str:
    flat = np.ravel(output)
    if len(flat) <= _SHOWN_VALUES:
        return " ".join(f"{value:.4g}" for value in flat)
    return f"{len(flat):,} values from {flat.min():.4g} to {flat.max():.4g}"
