"""Write a picture as a camera would give it, in RGB565 with the low byte first, as a C header."""

import argparse
from pathlib import Path

import numpy as np

from omniflex_edge import OmniflexError
from omniflex_edge.datasets import Preprocessing, pictures

WIDTH, HEIGHT = 320, 240

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture")
parser.add_argument("out", type=Path, help="its bytes also go beside it, for `predict`, as .bin")
arguments = parser.parse_args()

try:
    pixels = pictures.read(arguments.picture, Preprocessing.for_shape((HEIGHT, WIDTH, 3)))
except OmniflexError as error:
    parser.exit(error.exit_status, f"Error: {error}\n")

red, green, blue = pixels.astype(np.uint16).transpose(2, 0, 1)
words = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
arguments.out.with_suffix(".bin").write_bytes(words.astype("<u2").tobytes())
arguments.out.write_text(
    f"#define FRAME_WIDTH {WIDTH}\n#define FRAME_HEIGHT {HEIGHT}\n"
    "static const uint16_t frame[FRAME_HEIGHT][FRAME_WIDTH] = {\n"
    + "".join("{" + ", ".join(map(str, row)) + "},\n" for row in words)
    + "};\n"
)
