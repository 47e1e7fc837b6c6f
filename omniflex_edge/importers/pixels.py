"""The numbers that someone else's model takes for pixels."""

from typing import Any

import numpy as np

from omniflex_edge.graph import IMAGE, PIXELS, Floats, Network, Quantization, Shape, ops
from omniflex_edge.graph.draft import Draft

PixelRange = tuple[Any, Any]
"""What a model takes for black and for white: each a number, or one for every channel."""
USUAL: tuple[PixelRange, ...] = ((0, 1), (0, 255), (-1, 1))
_SAME_WITHIN_STEPS = 1.5


def text(pixel_range: PixelRange) -> str:
    return "{:g}..{:g}".format(*pixel_range)


def in_range(images: Floats, pixel_range: PixelRange) -> Floats:
    black, white = map(np.asarray, pixel_range)
    return (images * (white - black) + black).astype(np.float32)


def could_be_picture(shape: Shape) -> bool:
    return shape[2] in (1, 3) and min(shape[:2]) >= 4


def range_around(held: Quantization, shape: Shape) -> PixelRange | None:
    """The usual range that an int8 input was calibrated in, if it seems to be a picture's."""
    low, high = held.span
    for black, white in ((0, 1), (-1, 1), (0, 255), (-128, 127)) if could_be_picture(shape) else ():
        inside = black - 3 * held.scale <= low and high <= white + 3 * held.scale
        # Spectrograms also start at zero, and have one channel. Dim pictures fill little of it.
        least = 0.1 if white == 1 or shape[2] == 3 else 0.4
        if inside and high - low >= (0.95 if black == -128 else least) * (white - black):
            return black, white
    return None


def is_plain(held: Quantization, pixel_range: PixelRange) -> bool:
    """Whether a pixel less 128 is already the right integer."""
    errors = (np.abs(np.subtract(a, b)).max() for a, b in zip(held.span, pixel_range, strict=True))
    return max(errors) <= _SAME_WITHIN_STEPS * held.scale


def taking_pixels(network: Network, pixel_range: PixelRange) -> Network:
    """The network behind a layer that stretches values from 0 to 1 over that range."""
    draft, held = Draft.of(network), network.quantization.get(IMAGE)
    if held and is_plain(held, pixel_range):
        pixel_range = held.span
    black, white = (np.array(end, np.float64, ndmin=1) for end in pixel_range)
    scale = ops.Scale(gain=(white - black).tolist(), offset=black.tolist())
    if scale == ops.Scale() and not held:
        return network
    first = draft.add(scale, [IMAGE], before=draft.nodes[0], name="pixel_range")
    draft.redirect(IMAGE, first.name)
    first.inputs = [IMAGE]
    if held:
        draft.quantization |= {IMAGE: PIXELS, first.name: held}
    return draft.network()
