"""`evaluate`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import common
from omniflex_edge.cli.common import command, show, shown_anyway
from omniflex_edge.store.formats import FORMATS

format_option = click.option(
    "--format",
    type=click.Choice(list(FORMATS)),
    help="[default: the first of these that the bundle holds]",
)
threshold_option = click.option(
    "--threshold",
    type=float,
    help="Below this probability, the model is not sure, or gives no object.  "
    "[default: the bundle's]",
)


@command
@click.argument("bundle")
@click.argument("dataset")
@format_option
@click.option("--unknown", metavar="DIR", help="Pictures of none of the classes.")
@threshold_option
@click.option("--min-accuracy", metavar="P", help="Fail below this accuracy, in per cent.")
@click.option("--min-recall", metavar="P", help="Fail if any class's recall is below this.")
@click.option("--min-precision", metavar="P", help="A detector fails if any class's is below this.")
@click.option("--min-f1", metavar="P", help="A detector fails below this F1 at IoU 0.5.")
@click.option("--min-map", metavar="P", help="A detector fails below this mAP at IoU 0.5.")
@click.option(
    "--max-count-error",
    metavar="N",
    type=float,
    help="A detector fails if a picture's count is off by more, on average.",
)
@click.option(
    "--baseline", metavar="BUNDLE|OLD.json", help="Compare with another model, image by image."
)
@common.data_dir_option
@common.out_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a bundle on labelled pictures, and show where it is wrong.

    A folder of class folders is scored whole, and a dataset with a test split on that split.
    """
    from omniflex_edge.reports.detection.tables import tables as of_detector
    from omniflex_edge.reports.evaluation.tables import tables

    with shown_anyway(
        omniflex_edge.evaluate, arguments, omniflex_edge.EvaluationFailedError
    ) as report:
        show(as_json, report, (of_detector if hasattr(report, "task") else tables)(report))
