"""The numbers that someone else's model takes for pixels, and images to try an import on."""

import numpy as np

from omniflex_edge.graph import Floats, Graph, Shape, ops
from omniflex_edge.models.importers.layers import KerasModel, LayerCall

PixelRange = tuple[float, float]
"""What a model takes for black and for white."""

USUAL: tuple[PixelRange, ...] = ((0, 1), (0, 255), (-1, 1))
NODE = "pixel_range"
"""The first node of an import, which stretches the image to any range but 0 to 1."""


def text(pixel_range: PixelRange) -> str:
    return "{:g}..{:g}".format(*pixel_range)


def in_range(images: Floats, pixel_range: PixelRange) -> Floats:
    black, white = pixel_range
    return (images * (white - black) + black).astype(np.float32)


def range_of(graph: Graph) -> PixelRange:
    first = graph.nodes[0]
    if first.name != NODE or not isinstance(first.op, ops.Scale):
        return 0, 1
    return first.op.offset[0], first.op.offset[0] + first.op.gain[0]


def default_range(model: KerasModel) -> PixelRange:
    """0 to 255 if the model begins by dividing its input by 16 or more, and otherwise 0 to 1."""
    return (0, 255) if gain(model) <= 1 / 16 else (0, 1)


def gain(model: KerasModel) -> float:
    """About what a model multiplies its input by, before anything else."""
    found = 1.0
    for call in model.preprocessing:
        kind, settings, weights = call.layer.kind, call.layer.settings, call.layer.weights
        constants = [a for a in call.arguments if not isinstance(a, LayerCall)]
        if kind == "Rescaling":
            found *= np.abs(settings["scale"]).max()
        elif kind == "Normalization":
            found /= np.sqrt(np.mean(weights[1] if weights else settings["variance"]))
        elif kind in ("Multiply", "TrueDivide") and constants:
            found *= np.abs(constants[0]).max() ** (1 if kind == "Multiply" else -1)
    return found


def probes(shape: Shape) -> Floats:
    """Images that differ in brightness and in layout."""
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    images = noise * np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, 1, 1, 1)
    images[3, : shape[0] // 2] = 0
    return images
