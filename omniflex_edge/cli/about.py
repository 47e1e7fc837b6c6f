"""The commands that describe the product and its installation."""

import json

import click

import omniflex_edge
from omniflex_edge.cli.common import command, show


@command
def targets(as_json: bool) -> None:
    """List the Cortex-M parts that --target knows."""
    from omniflex_edge.reports.budget import targets_table

    parts = omniflex_edge.targets()
    show(as_json, None, [targets_table(parts)], rows=[p.model_dump(mode="json") for p in parts])


@command
def doctor(as_json: bool) -> None:
    """Report what works on this machine, and the command that mends the rest."""
    from omniflex_edge.reports.installation import diagnosis_table

    diagnosis = omniflex_edge.doctor()
    show(as_json, diagnosis, [diagnosis_table(diagnosis)])


@click.command()
@click.argument("name")
def schema(name: str) -> None:
    """Print the JSON Schema of a document.

    NAME is manifest, run, profile, budget, predict, evaluate, fit, study, saliency or doctor.
    """
    click.echo(json.dumps(omniflex_edge.schema(name), indent=2))
