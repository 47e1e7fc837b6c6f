"""The numbers that someone else's model takes for pixels, and images to try an import on."""

import numpy as np

from omniflex_edge.graph import IMAGE, Floats, Graph, Grid, Shape, ops
from omniflex_edge.models.importers.layers import KerasModel, LayerCall
from omniflex_edge.tflite.pixel_input import span

PixelRange = tuple[float, float]
"""What a model takes for black and for white."""

USUAL: tuple[PixelRange, ...] = ((0, 1), (0, 255), (-1, 1))
NODE = "pixel_range"
"""The first node of an import, which stretches the image to any range but 0 to 1."""
_OUR_MODELS = ("omnivig", "flexivit", "hybrid", "imported")
_ARITHMETIC = {"Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply}
_ARITHMETIC["TrueDivide"] = np.divide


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


def stated_range(model: KerasModel) -> PixelRange | None:
    """What a Keras file's first layers show that it takes, if they show it."""
    gain, offset = _scaling(model)
    entry = model.root.children[0].entry["config"]
    if gain <= 1 / 16 or entry.get("dtype") == "uint8":
        return 0, 255
    centres = gain > 1.5 and 0.1 < -offset / gain < 0.9
    is_ours = model.root.name in _OUR_MODELS and entry.get("name") == IMAGE
    return (0, 1) if centres or is_ours else None


def _scaling(model: KerasModel) -> tuple[float, float]:
    """About what a model multiplies its input by and then adds, before anything else."""
    line = np.array([0.0, 1.0])
    for call in model.preprocessing:
        kind, settings, weights = call.layer.kind, call.layer.settings, call.layer.weights
        constants = [np.mean(a) for a in call.arguments if not isinstance(a, LayerCall)]
        if kind == "Rescaling":
            line = line * np.mean(settings["scale"]) + np.mean(settings["offset"])
        elif kind == "Normalization":
            mean, variance = weights[:2] or (settings["mean"], settings["variance"])
            line = (line - np.mean(mean)) / np.sqrt(np.mean(variance))
        elif kind in _ARITHMETIC and constants:
            line = _ARITHMETIC[kind](line, constants[0])
    return abs(line[1] - line[0]), line[0]


def range_around(grid: Grid, shape: Shape) -> PixelRange | None:
    """The usual range that an int8 input was calibrated in, if it seems to be a picture's."""
    if not could_be_picture(shape):
        return None
    low, high = span(grid)
    for black, white in ((0, 1), (-1, 1), (0, 255), (-128, 127)):
        inside = black - 3 * grid.scale <= low and high <= white + 3 * grid.scale
        # Spectrograms also start at zero, and have one channel. Dim pictures fill little of it.
        least = 0.1 if white == 1 or shape[2] == 3 else 0.4
        if inside and high - low >= (0.95 if black == -128 else least) * (white - black):
            return black, white
    return None


def could_be_picture(shape: Shape) -> bool:
    return shape[2] in (1, 3) and min(shape[:2]) >= 4


def probes(shape: Shape) -> Floats:
    """Images that differ in brightness and in layout."""
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    images = noise * np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, 1, 1, 1)
    images[3, : shape[0] // 2] = 0
    return images
