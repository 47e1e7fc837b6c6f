"""The commands that measure or use what was made."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import DATASET_HELP, MODEL, cc_option, command, run_options, show

_target_option = click.option(
    "--target",
    metavar="T",
    multiple=True,
    help="A part or a TOML file; repeatable.  [default: all]",
)
_out_option = click.option(
    "--out", metavar="DIR", default="profiles", show_default=True, help="Where the reports go."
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
@_target_option
@cc_option
@_out_option
@run_options
def profile(as_json: bool, **arguments: Any) -> None:
    """Set parameters and MACs against measured latency, with Cortex-M budgets.

    PATH is a bundle, an .onnx file or a .tflite file. Without one, models are trained and
    exported as needed.
    """
    from omniflex_edge.reports.profile import tables

    report = omniflex_edge.profile(**arguments)
    show(as_json, report, tables(report))


@command
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_target_option
@click.option("--engine", type=click.Choice(["tflm", "c"]), help="Only this engine of a bundle.")
@click.option("--max-ram", metavar="SIZE", help="Fail above this RAM, such as 96KiB.")
@click.option("--max-flash", metavar="SIZE", help="Fail above this flash.")
@click.option(
    "--max-latency", metavar="TIME", help="Fail if the slow end is above this, such as 50ms."
)
@click.option("--must-fit", is_flag=True, help="Fail if a model does not fit a target.")
@click.option("--baseline", metavar="OLD.json", help="Fail on growth since this --json report.")
@click.option("--tolerance", type=float, default=2, show_default=True, help="Growth allowed, in %.")
@click.option("--reserve-ram", metavar="SIZE", default="0", help="RAM that the application keeps.")
@click.option("--reserve-flash", metavar="SIZE", default="0", help="Flash that it keeps.")
@click.option(
    "--clock", metavar="MHZ", type=float, help="The clock.  [default: the part's fastest]"
)
@cc_option
@click.option("--operators", is_flag=True, help="Also print each operator's or stage's cost.")
@_out_option
def budget(as_json: bool, operators: bool, **arguments: Any) -> None:
    """RAM, flash and latency on Cortex-M parts, for bundles and any int8 .tflite."""
    from omniflex_edge.reports.budget import tables

    try:
        report = omniflex_edge.budget(**arguments)
    except omniflex_edge.BudgetExceededError as error:
        show(as_json, error.report, tables(error.report, operators))
        raise
    show(as_json, report, tables(report, operators))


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
