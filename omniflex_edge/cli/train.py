"""`train`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import (
    DATASET_HELP,
    MODEL,
    command,
    run_options,
    show,
)


@command
@click.option("--model", type=MODEL, help="Needed unless --weights is given.")
@click.option("--dataset", metavar="D", help=DATASET_HELP)
@click.option(
    "--weights", metavar="PATH", help="Go on from this run or bundle, with new pictures or classes."
)
@run_options
@click.option("--force", is_flag=True, help="Train again although a matching run is stored.")
def train(as_json: bool, **arguments: Any) -> None:
    """Train a model and store the run."""
    from omniflex_edge.reports.models import run_table

    run = omniflex_edge.train(**arguments)
    show(as_json, run.record, [run_table(run)], path=str(run.path))
