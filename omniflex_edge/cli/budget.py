"""`budget`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import command, show, shown_anyway


@command
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@common.target_option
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
@common.timing_options
@common.cc_option
@click.option("--operators", is_flag=True, help="Also print each operator's or stage's cost.")
@common.out_option
def budget(as_json: bool, operators: bool, **arguments: Any) -> None:
    """RAM, flash and latency on Cortex-M parts, for bundles and any int8 .tflite.

    PATH is a bundle, its c/ folder alone, a .tflite file, or a C array that holds one.
    """
    from omniflex_edge.reports.budget import tables

    with shown_anyway(omniflex_edge.budget, arguments, omniflex_edge.BudgetExceededError) as report:
        show(as_json, report, tables(report, operators))
