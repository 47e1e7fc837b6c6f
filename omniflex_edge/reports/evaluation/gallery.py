"""The pictures of an evaluation's page, as the model saw them."""

import base64
import io
from dataclasses import dataclass

from PIL import Image

from omniflex_edge.datasets.base import Pixels
from omniflex_edge.evaluation.results import Evaluation

MOST_WRONG, MOST_UNKNOWN = 96, 24
_SIDE = 96
_LOSSLESS_SIDE = 32


@dataclass(frozen=True)
class Exhibit:
    source: str
    """A data URL."""
    file: str
    label: str | None
    predicted: str
    probability: float
    remark: str


@dataclass(frozen=True)
class Gallery:
    exhibits: list[Exhibit]
    total: int
    """How many pictures qualified."""


def wrong(evaluation: Evaluation, pixels: Pixels) -> Gallery:
    """The mistakes that the model is surest of. `pixels` has an image for each row."""
    found = [(i, row) for i, row in enumerate(evaluation.rows) if row.label != row.predicted]
    found.sort(key=lambda pair: -pair[1].probability)
    exhibits = []
    for index, row in found[:MOST_WRONG]:
        remarks = ["not sure"] * (row.probability < evaluation.threshold)
        remarks += ["learnt"] * row.learnt + ["near-copy"] * row.near_copy
        source, file = data_url(pixels[index]), evaluation.short_name(row.file)
        answer = row.predicted, row.probability
        exhibits.append(Exhibit(source, file, row.label, *answer, ", ".join(remarks)))
    return Gallery(exhibits, len(found))


def let_through(evaluation: Evaluation, pixels: Pixels) -> Gallery:
    """The unknown pictures that reach the threshold. `pixels` has an image for each of those."""
    rows = enumerate(evaluation.unknown)
    found = [(index, row) for index, row in rows if row.probability >= evaluation.threshold]
    found.sort(key=lambda pair: -pair[1].probability)
    exhibits = [
        Exhibit(data_url(pixels[index]), row.file, None, row.predicted, row.probability, "")
        for index, row in found[:MOST_UNKNOWN]
    ]
    return Gallery(exhibits, len(found))


def data_url(pixels: Pixels, side: int = _SIDE) -> str:
    """Of an image that is neither gray nor RGB, this shows the first channel."""
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.thumbnail((side, side))
    kind, stream = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg", io.BytesIO()
    image.save(stream, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
