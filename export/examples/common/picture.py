"""Write a picture's pixels, prepared as in training, as the inside of a C array."""

import argparse
from pathlib import Path

from omniflex_edge import Bundle, OmniflexError
from omniflex_edge.datasets import pictures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("picture", nargs="?", help="default: the bundle's first sample")
arguments = parser.parse_args()

try:
    bundle = Bundle.open(arguments.bundle)
    if arguments.picture:
        pixels = pictures.read(arguments.picture, bundle.manifest.preprocessing)
    else:
        pixels = bundle.samples()[0]
except OmniflexError as error:
    parser.exit(error.exit_status, f"Error: {error}\n")

arguments.out.write_text("".join(", ".join(map(str, row.flat)) + ",\n" for row in pixels))
