"""`predict`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import (
    command,
    show,
)


@command
@click.argument("bundle")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option(
    "--format",
    type=click.Choice(["c", "tflite", "tflite-float32", "onnx", "savedmodel"]),
    help="[default: the first of these that the bundle holds]",
)
def predict(as_json: bool, **arguments: Any) -> None:
    """Classify picture files with a bundle."""
    from omniflex_edge.reports.models import predictions_table

    predictions = omniflex_edge.predict(**arguments)
    show(as_json, predictions, [predictions_table(predictions)])
