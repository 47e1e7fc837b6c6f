"""`train`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import ANY_MODEL, DATASET_HELP, command, show, shown_anyway


@command
@click.option("--model", type=ANY_MODEL, help="Needed for classes, unless --weights is given.")
@click.option("--dataset", metavar="D", help=DATASET_HELP)
@click.option(
    "--weights", metavar="PATH", help="Go on from this run or bundle, with new pictures or classes."
)
@common.run_options
@click.option("--force", is_flag=True, help="Train again although a matching run is stored.")
@common.allow_poor_option
def train(as_json: bool, **arguments: Any) -> None:
    """Train a model and store the run."""
    from omniflex_edge.reports.models import run_table
    from omniflex_edge.reports.teaching import table

    with shown_anyway(omniflex_edge.train, arguments) as run:
        taught = [table(run.record.teacher, run.record.accuracy)] if run.record.teacher else []
        show(as_json, run.record, [*taught, run_table(run)], path=str(run.path))
