"""`profile`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import DATASET_HELP, MODEL, command, show, shown_anyway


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
@click.option(
    "--shape",
    metavar="NAME=1x512",
    multiple=True,
    help="The shape of a dynamic input, or the size of a named dimension; repeatable.",
)
@click.option("--port", metavar="DEVICE", help="Time a bundle's C on the board at this port.")
@click.option("--baud", type=int, default=115200, show_default=True, help="The port's speed.")
@click.option("--save-target", metavar="FILE.toml", help="Keep the board's speed in a target file.")
@common.target_option
@common.cc_option
@common.out_option
@common.run_options
def profile(as_json: bool, **arguments: Any) -> None:
    """Set parameters and MACs against measured latency, with Cortex-M budgets.

    PATH is a bundle, an .onnx file or a .tflite file. Without one, models are trained and
    exported as needed. A file that fails is named, the others are still reported, and the exit
    status is 2.
    """
    from omniflex_edge.reports.profile import tables

    with shown_anyway(omniflex_edge.profile, arguments, omniflex_edge.ProfileFailedError) as report:
        if as_json or not report.empty:
            show(as_json, report, tables(report))
