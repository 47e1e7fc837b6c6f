"""`export`."""

from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli.common import (
    ANY_MODEL,
    DATASET_HELP,
    allow_poor_option,
    command,
    optimize_option,
    run_options,
    sample_pictures_option,
    show,
    shown_anyway,
)
from omniflex_edge.store.formats import FORMATS, PACKAGES


@command
@click.option("--model", type=ANY_MODEL, help="The model to train, if no matching run is stored.")
@click.option("--dataset", metavar="D", help=DATASET_HELP)
@click.option(
    "--format",
    type=click.Choice([*FORMATS, "all"], case_sensitive=False),
    multiple=True,
    default=["all"],
    help="May be repeated.  [default: all]",
)
@click.option(
    "--package",
    type=click.Choice(PACKAGES, case_sensitive=False),
    multiple=True,
    help="Also wrap the C library for this ecosystem. May be repeated.",
)
@click.option(
    "--weights", metavar="PATH", help="A run, a bundle, or an .onnx, .tflite, .keras or .h5 file."
)
@click.option(
    "--task",
    type=click.Choice(["classify", "raw"], case_sensitive=False),
    help="What a model file is.  [default: by how it ends]",
)
@click.option("--calibration", metavar="FILE.npy|.npz", help="Real inputs, in place of --dataset.")
@click.option(
    "--pixel-range", metavar="LOW..HIGH", help="What a model file takes for black and white."
)
@click.option("--mean", metavar="R,G,B", help="With --std, a file's torchvision normalization.")
@click.option("--std", metavar="R,G,B", help="Both are of pixels from 0 to 1.")
@click.option("--class-names", metavar="NAMES", help="A file's classes: a,b,c or a labels.txt.")
@click.option("--out", metavar="DIR", help="The bundle.  [default: export/<model>-<dataset>]")
@click.option("--name", help="The prefix of generated C names.  [default: the bundle's, or model]")
@click.option(
    "--precision",
    type=click.Choice(["auto", "int8", "int16", "float32"]),
    default="auto",
    show_default=True,
    help="Of the TFLite activations.",
)
@optimize_option
@click.option("--logits", is_flag=True, help="Make TFLite give logits, not int8 probabilities.")
@click.option("--requantize", is_flag=True, help="Calibrate a bundle's C library again.")
@click.option("--max-arena", metavar="SIZE", help="Tile attention to fit this TFLite Micro arena.")
@click.option("--target", metavar="T", help="Fit this part's RAM, and prefer what is faster on it.")
@click.option(
    "--min-agreement",
    type=float,
    help="Fail if an integer format keeps fewer per cent of the float answers.",
)
@click.option("--warn-agreement", type=float, default=96, show_default=True, help="Warn likewise.")
@click.option("--verify-images", type=int, help="Test images to check.  [default: 200 to 1000]")
@sample_pictures_option
@allow_poor_option
@run_options
def export(as_json: bool, **arguments: Any) -> None:
    """Export a model to a bundle, and verify each format in its runtime."""
    from omniflex_edge.reports.models import bundle_table

    with shown_anyway(omniflex_edge.export, arguments) as bundle:
        show(as_json, bundle.manifest, [bundle_table(bundle)], path=str(bundle.path))
