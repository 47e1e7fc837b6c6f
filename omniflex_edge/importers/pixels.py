"""The numbers that someone else's model takes for pixels."""

from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.graph import IMAGE, PIXELS, Floats, Graph, Network, Quantization, Shape, ops
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.signature import TensorSpec
from omniflex_edge.support.errors import InputError

PixelRange = tuple[Any, Any]
"""What a model takes for black and for white: each a number, or one for every channel."""
USUAL: tuple[PixelRange, ...] = ((0, 1), (0, 255), (-1, 1))
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET: PixelRange = tuple(
    tuple((level - mean) / std for mean, std in zip(IMAGENET_MEAN, IMAGENET_STD, strict=True))
    for level in (0, 1)
)  # type: ignore[assignment]
"""What torchvision's models take."""
_SAME_WITHIN_STEPS = 1.5


def flags(pixel_range: PixelRange) -> str:
    """The options that give a range."""
    if np.ndim(pixel_range[0]) == 0:
        return f"--pixel-range={text(pixel_range)}"
    black, white = np.array(pixel_range)
    mean, std = (
        ",".join(f"{x:.4g}" for x in each)
        for each in (-black / (white - black), 1 / (white - black))
    )
    return f"--mean {mean} --std {std}"


def text(pixel_range: PixelRange) -> str:
    ends = zip(*np.broadcast_arrays(*map(np.atleast_1d, pixel_range)), strict=True)
    return ", ".join(f"{black:.4g}..{white:.4g}" for black, white in ends)


def checked(pixel_range: PixelRange, shape: Shape) -> PixelRange:
    if np.size(pixel_range[0]) not in (1, shape[2]):
        raise InputError(f"--mean and --std are for three channels, and the model takes {shape[2]}")
    return pixel_range


def unknown_range(path: Path, evidence: str = "") -> InputError:
    return InputError(
        f"nothing shows what {path} takes for black and for white.{evidence} Say so with "
        "--pixel-range=0..1, --pixel-range=0..255, --pixel-range=-1..1, or --mean and --std"
    )


def in_range(images: Floats, pixel_range: PixelRange) -> Floats:
    black, white = map(np.asarray, pixel_range)
    return (images * (white - black) + black).astype(np.float32)


def could_be_picture(shape: Shape) -> bool:
    return shape[2] in (1, 3) and min(shape[:2]) >= 4


def picture_shape(end: TensorSpec, graph: Graph) -> Shape:
    """The rows, columns and channels as which a model with one input takes it."""
    if end.layout:
        return end.picture

    def is_flattened(name: str) -> bool:
        return all(
            is_flattened(node.name)
            if isinstance(node.op, ops.Scale) and node.op.uniform
            else isinstance(node.op, ops.Reshape | ops.Dense)
            for node in graph.readers[name]
        )

    return (
        (*end.sample, 1)
        if len(end.sample) == 2 and is_flattened(next(iter(graph.inputs)))
        else graph.input_shape
    )


def to_values(images: Floats, pixel_range: PixelRange, end: TensorSpec) -> Floats:
    """Pictures from 0 to 1 as a file takes them, with a row for each."""
    values = in_range(images, pixel_range)
    return (values.transpose(0, 3, 1, 2) if end.layout == "chw" else values).reshape(
        len(values), -1
    )


def to_images(values: Floats, pixel_range: PixelRange, end: TensorSpec, shape: Shape) -> Floats:
    """The reverse, for pictures of that shape."""
    black, white = map(np.asarray, pixel_range)
    if end.layout == "chw":
        values = values.reshape(-1, *end.sample).transpose(0, 2, 3, 1)
    return (values.reshape(-1, *shape) - black) / (white - black)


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
