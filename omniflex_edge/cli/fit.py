"""The command that searches for a model."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import DATASET_HELP, command, show, shown_anyway
from omniflex_edge.store.formats import FORMATS, PACKAGES


@command
@click.option(
    "--dataset", metavar="D", required=True, help=DATASET_HELP.replace(" (the default)", "")
)
@click.option("--target", metavar="T", required=True, help="A part or a TOML file.")
@click.option("--max-latency", metavar="TIME", help="For the slow end of the range, such as 100ms.")
@click.option("--max-ram", metavar="SIZE", help="Such as 96KiB.  [default: 75% of the part's]")
@click.option("--max-flash", metavar="SIZE", help="[default: 75% of the part's]")
@common.timing_options
@click.option("--out", metavar="DIR", help="[default: export/fit-<dataset>-<target>]")
@click.option(
    "--time",
    metavar="TIME",
    help="Shorten the training as needed to end within this.  "
    "[default: 15min, or 24min with --unlabelled]",
)
@click.option(
    "--effort", type=float, default=1, show_default=True, help="Scales the length of each training."
)
@click.option(
    "--candidates",
    type=int,
    help="Models in the first round.  [default: 16; 8 on small data; "
    "5 for boxes; 4 with --unlabelled]",
)
@click.option(
    "--backbone",
    metavar="NAME|FILE|none",
    help="Search only this pretrained network's cuts; NAME:7 fixes the cut.  "
    "[default: mobilenet-v1-0.25 and any other that is downloaded, beside stems from scratch]",
)
@click.option(
    "--mirror/--no-mirror",
    default=None,
    help="Whether to train on mirrored pictures too.  [default: if validation shows it is safe]",
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--jobs", type=int, help="Trainings at once.  [default: the cores, up to 4]")
@click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")
@click.option(
    "--format",
    type=click.Choice([*FORMATS, "all"], case_sensitive=False),
    multiple=True,
    help="Export this as well as C; repeatable. The limits apply to the C.",
)
@click.option(
    "--package",
    type=click.Choice(PACKAGES, case_sensitive=False),
    multiple=True,
    help="Also wrap the C library for this ecosystem; repeatable.",
)
@click.option("--name", help="The prefix of generated C names.  [default: the bundle's, or model]")
@common.optimize_option
@common.cc_option
@common.data_options
@common.teacher_options
@common.sample_pictures_option
@common.allow_poor_option
def fit(as_json: bool, **arguments: Any) -> None:
    """Find the most accurate model that fits a part, and export it to OUT/best."""
    from omniflex_edge.reports.fit.tables import tables

    failures = omniflex_edge.NothingFitsError, omniflex_edge.PoorModelError
    with shown_anyway(omniflex_edge.fit, arguments, *failures) as report:
        show(as_json, report, tables(report))
