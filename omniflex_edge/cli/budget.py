"""`budget`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import (
    cc_option,
    command,
    out_option,
    show,
    target_option,
)

frame_option = click.option(
    "--frame",
    metavar="WxH:FORMAT",
    help="Include the conversion of a camera's frame, such as 320x240:rgb565-le.",
)


@command
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@target_option
@click.option("--engine", type=click.Choice(["tflm", "c"]), help="Only this engine of a bundle.")
@click.option("--max-ram", metavar="SIZE", help="Fail above this RAM, such as 96KiB.")
@click.option("--max-flash", metavar="SIZE", help="Fail above this flash.")
@click.option(
    "--max-latency", metavar="TIME", help="Fail if the slow end is above this, such as 50ms."
)
@click.option("--must-fit", is_flag=True, help="Fail if a model does not fit a target.")
@click.option(
    "--baseline",
    metavar="OLD.json",
    help="Fail on growth, or a slower clock, since this --json report.",
)
@click.option("--tolerance", type=float, default=2, show_default=True, help="Growth allowed, in %.")
@click.option(
    "--reserve-ram",
    metavar="SIZE",
    default="0",
    help="RAM that the application keeps, such as 48KiB.",
)
@click.option("--reserve-flash", metavar="SIZE", default="0", help="Flash that it keeps.")
@click.option("--clock", metavar="MHZ", type=float, help="The clock.  [default: what its SDK sets]")
@frame_option
@cc_option
@click.option("--operators", is_flag=True, help="Also print each operator's or stage's cost.")
@out_option
def budget(as_json: bool, operators: bool, **arguments: Any) -> None:
    """RAM, flash and latency on Cortex-M parts, for bundles and any int8 .tflite.

    PATH is a bundle, its c/ folder alone, a .tflite file, or a C array that holds one.
    """
    from omniflex_edge.reports.budget import tables

    try:
        report = omniflex_edge.budget(**arguments)
    except omniflex_edge.BudgetExceededError as error:
        show(as_json, error.report, tables(error.report, operators))
        raise
    show(as_json, report, tables(report, operators))
