"""The commands that repeat the paper's experiments."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import (
    DATASET_HELP,
    FUSION,
    KEEP_BY,
    MATCHED_HELP,
    MODEL,
    command,
    show,
    shown_anyway,
)

_PHASE = click.Choice(["latency", "int8", "saliency", "noise"])


@command
@click.option(
    "--dataset",
    metavar="D",
    multiple=True,
    help=f"{DATASET_HELP} Repeatable; all is the paper's eight.",
)
@click.option(
    "--model",
    type=MODEL,
    multiple=True,
    help="Repeatable.  [default: all three, or the hybrid for variants]",
)
@click.option("--seeds", metavar="N,...", default="0,1,2", show_default=True, help="One run each.")
@click.option("--epochs", type=int, help="Another budget than the paper's: no reproduction.")
@click.option(
    "--noise", is_flag=True, help="Run the noise study on every dataset, not only digits."
)
@click.option("--skip", type=_PHASE, multiple=True, help="Leave this phase out; repeatable.")
@click.option("--redo", type=_PHASE, multiple=True, help="Measure this again; repeatable.")
@click.option(
    "--target",
    metavar="T",
    default="nrf52840",
    show_default=True,
    help="The part, or TOML file, that the exports are costed on.",
)
@click.option("--note", metavar="TEXT", multiple=True, help="Set the report's notes; repeatable.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
@click.option("--jobs", type=int, default=1, show_default=True, help="Local jobs side by side.")
@click.option(
    "--threads", type=int, default=1, show_default=True, help="CPU threads per job; 0 for all."
)
@click.option(
    "--out", metavar="DIR", default="profiles/study", show_default=True, help="The study's folder."
)
@click.option("--fusion", type=FUSION, multiple=True, help="Variant: how branches are joined.")
@click.option("--window", type=int, multiple=True, help="Variant: the graph's neighbourhood.")
@click.option("--depth", type=int, multiple=True, help="Variant: the number of layers.")
@click.option("--matched", is_flag=True, help=f"Variant: {MATCHED_HELP}")
@click.option("--patch", metavar="P,...", multiple=True, help="Variant: one model's patch sizes.")
@click.option("--keep", metavar="K", type=int, multiple=True, help="Variant: attention's tokens.")
@click.option("--keep-by", type=KEEP_BY, multiple=True, help="Variant: how they are chosen.")
@click.option("--stem", metavar="LAYER,...", multiple=True, help="Variant: another stem.")
@click.option("--width", type=int, multiple=True, help="Variant: another width.")
@click.option("--backbone", metavar="NAME|FILE", multiple=True, help="Variant: a pretrained stem.")
@common.data_options
def study(as_json: bool, **arguments: Any) -> None:
    """Repeat the paper's study, and measure the deployed models too.

    Trains datasets x models x seeds, then writes the paper's tables, tests and figures as one
    report. Stop it at any time: the next call goes on from there, and adds to the same report.

    The options for variants are those of `train`, and are repeatable. Each combination of their
    values is trained, and compared with the paper's hybrid seed by seed.
    """
    from omniflex_edge.reports.study.tables import tables

    with shown_anyway(omniflex_edge.study, arguments, omniflex_edge.StudyFailedError) as report:
        show(as_json, report, tables(report))


@command
@click.argument("run")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--compare", metavar="RUN", multiple=True, help="Another run to show; repeatable.")
@click.option(
    "--out", metavar="DIR", default="profiles", show_default=True, help="Where the maps go."
)
def saliency(
    as_json: bool, run: str, images: tuple[str, ...], compare: tuple[str, ...], out: str
) -> None:
    """Draw which pixels a model's answer is sensitive to.

    RUN is the folder of a run or of a bundle.
    """
    from omniflex_edge.reports.study.tables import saliency_table

    report = omniflex_edge.saliency([run, *compare], images, out=out)
    show(as_json, report, [saliency_table(report.rows)])
