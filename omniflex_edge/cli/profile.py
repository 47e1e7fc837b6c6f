"""`profile`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import (
    DATASET_HELP,
    MODEL,
    cc_option,
    command,
    out_option,
    run_options,
    show,
    target_option,
)


@command
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--model", type=MODEL, multiple=True, help="Repeatable.  [default: all three]")
@click.option("--dataset", metavar="D", help=DATASET_HELP)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@click.option(
    "--runtime",
    type=click.Choice(["onnxruntime", "tflite", "c", "keras"]),
    multiple=True,
    help="Repeatable.  [default: all but keras]",
)
@click.option("--threads", type=int, default=1, show_default=True, help="CPU threads per runtime.")
@click.option("--images", type=int, help="Images in a pass.  [default: the test set, up to 2 s]")
@target_option
@cc_option
@out_option
@run_options
def profile(as_json: bool, **arguments: Any) -> None:
    """Set parameters and MACs against measured latency, with Cortex-M budgets.

    PATH is a bundle, an .onnx file or a .tflite file. Without one, models are trained and
    exported as needed.
    """
    from omniflex_edge.reports.profile import tables

    report = omniflex_edge.profile(**arguments)
    show(as_json, report, tables(report))
