"""The objects that `predict` finds, in the pixels of their pictures, and drawn on them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from omniflex_edge.evaluation.predictions import FoundObject, PictureObjects
from omniflex_edge.tasks import Detect
from omniflex_edge.tasks.detect.cells import HEIGHT, LABEL, PERCENT, WIDTH, Objects, X, Y

_COLOURS = ("#ffd400", "#00e5ff", "#ff6ec7", "#7cfc00", "#ff8c42", "#c3a6ff", "#ffffff")
_LEAST_SIDE = 640


def listed(task: Detect, objects: Objects, size: tuple[int, int], **row: object) -> PictureObjects:
    """`size` is the picture's height and width. Boxes are those of C's `model_box_in_frame`."""
    given, own = np.array(task.preprocessing.shape[1::-1]), np.array(size[::-1])
    centres, sides = 2 * objects[:, [X, Y]], objects[:, [WIDTH, HEIGHT]]
    starts, ends = (
        (halves.clip(0, 2 * given) * own + given) // (2 * given)
        for halves in (centres - sides, centres + sides)
    )
    found = [
        FoundObject(
            index=each[LABEL],
            label=task.class_names[each[LABEL]],
            probability=each[PERCENT] / 100,
            **dict(zip(("left", "top", "width", "height"), (*start, *(end - start)), strict=True)),
        )
        for each, start, end in zip(objects, starts, ends, strict=True)
    ]
    counts = Counter(each.label for each in sorted(found, key=lambda each: each.index))
    return PictureObjects(height=size[0], width=size[1], counts=counts, objects=found, **row)


def drawn(pixels: np.ndarray, objects: Sequence[FoundObject]) -> np.ndarray:
    """An RGB picture with its objects, enlarged if need be so that their names can be read."""
    image = Image.fromarray(pixels)
    zoom = -(-_LEAST_SIDE // max(image.size))
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.BICUBIC)
    unit = max(image.size) / _LEAST_SIDE
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(11 * unit)
    for each in reversed(objects):
        colour, left, top = _COLOURS[each.index % len(_COLOURS)], zoom * each.left, zoom * each.top
        corners = left, top, left + zoom * each.width, top + zoom * each.height
        pen.rectangle(corners, outline=colour, width=round(2 * unit))
        place, text = (left, max(top - 13 * unit, 0)), f"{each.label} {each.probability:.0%}"
        pen.text(place, text, colour, font, stroke_width=round(unit), stroke_fill="black")
    return np.asarray(image)
