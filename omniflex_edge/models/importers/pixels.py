"""The numbers that someone else's model takes for pixels, and images to try an import on."""

import numpy as np

from omniflex_edge.graph import Floats, Graph, Shape, ops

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


def probes(shape: Shape) -> Floats:
    """Images that differ in brightness and in layout."""
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    images = noise * np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, 1, 1, 1)
    images[3, : shape[0] // 2] = 0
    return images
