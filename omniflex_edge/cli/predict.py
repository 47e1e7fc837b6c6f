"""`predict`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import command, show
from omniflex_edge.cli.evaluate import format_option, threshold_option


@command
@click.argument("bundle")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@format_option
@threshold_option
@click.option(
    "--frame-format",
    metavar="FORMAT",
    help="Each IMAGE is a raw camera frame: rgb888, bgr888, rgb565-le, rgb565-be, yuyv, uyvy, "
    "yuyv-limited, uyvy-limited or gray8.",
)
@click.option("--frame-width", type=int, help="Of a raw frame, in pixels.")
@click.option("--frame-height", type=int, help="Of a raw frame, in pixels.")
@click.option(
    "--frame-stride", type=int, help="Bytes from one row to the next.  [default: no padding]"
)
@click.option(
    "--save-input", metavar="FILE.png|DIR", help="Save what the model saw, as a PNG for each IMAGE."
)
@click.option(
    "--save-boxes", metavar="FILE.png|DIR", help="Save each IMAGE with a detector's boxes drawn."
)
@click.option("--save-output", metavar="FILE.npy|.npz", help="Save the outputs as arrays.")
def predict(as_json: bool, **arguments: Any) -> None:
    """Run a bundle on pictures, folders or zips of them, raw camera frames, or .npy files."""
    from omniflex_edge.reports.predictions import predictions_table

    predictions = omniflex_edge.predict(**arguments)
    show(as_json, predictions, [predictions_table(predictions)])
