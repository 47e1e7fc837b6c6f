"""What the objects of a dataset ask of a detector's input size and cells."""

from collections.abc import Iterator

import numpy as np

from omniflex_edge.datasets import Dataset, Split
from omniflex_edge.models.limits import MAX_SIDE

Size = tuple[int, int]

LEAST_PIXELS, FAIR_PIXELS, AMPLE_PIXELS = 6, 10, 32
"""Across an object of the smallest class: too few below the first, and no gain above the last."""
_RARE = 0.02
"""A class with less than this share of the objects does not decide."""
_STRIDES, _FINEST = {16: 24, 8: 7}, 4
"""With the pixels across that objects must have for each."""
_MOST_CROWDED, _TOO_CROWDED = 0.015, 0.1
_USUAL_AREA = 160 * 160
_SAMPLE = 300


def sizes(data: Dataset, pictures: Size) -> Iterator[Size]:
    """Inputs of about the `pictures`' shape, from the smallest to the largest that is of use."""
    longest = max(pictures)
    for side in range(32, min(max(longest, 32) + 15, MAX_SIDE) + 1, 16):
        height, width = (max(8 * round(side * each / longest / 8), 16) for each in pictures)
        yield height, width
        if side >= 64 and smallest_class(data.train, (height, width))[1] >= AMPLE_PIXELS:
            return


def default_size(data: Dataset, pictures: Size) -> Size:
    """Where there is no part to fit."""
    return max(size for size in sizes(data, pictures) if size[0] * size[1] <= _USUAL_AREA)


def smallest_class(split: Split, size: Size) -> tuple[int, float]:
    """That class, and the side in pixels of a square as large as its median object."""
    objects = split.objects
    sides = np.sqrt((objects[:, 3:] - objects[:, 1:3]).prod(1) * size[0] * size[1])
    labels, counts = np.unique(objects[:, 0], return_counts=True)
    common = labels[counts >= min(_RARE * len(objects), counts.max())]
    side, label = min((float(np.median(sides[objects[:, 0] == each])), each) for each in common)
    return int(label), side


def stride(split: Split, size: Size) -> int:
    """The largest cell that suits the objects, and keeps nearly all of them apart."""
    side = smallest_class(split, size)[1]
    suiting = (n for n, least in _STRIDES.items() if side >= least)
    return next((n for n in suiting if crowded(split, size, n) <= _MOST_CROWDED), _FINEST)


def crowded(split: Split, size: Size, stride: int) -> float:
    """The share of objects that cannot be found, since another's centre is in their cell."""
    lost, total, boxes = 0, 0, split.boxes
    assert boxes is not None
    for own in boxes[:: len(boxes) // _SAMPLE + 1]:
        cells = (own[:, 1:3] + own[:, 3:]) / 2 * size[::-1] // stride
        lost, total = lost + len(own) - len(np.unique(cells, axis=0)), total + len(own)
    return lost / max(total, 1)


def warnings(data: Dataset, size: Size, stride: int, subject: str, cure: str) -> Iterator[str]:
    """`subject` names the model with this input."""
    label, side = smallest_class(data.train, size)
    if side < LEAST_PIXELS:
        yield (
            f"Warning: the objects are too small for {subject}. At {size[0]}x{size[1]}, a typical "
            f"{data.class_names[label]!r} is {side:.1f} pixels across, and it takes about "
            f"{LEAST_PIXELS} to find one. Bring the camera nearer, crop the pictures, or {cure}."
        )
    elif (share := crowded(data.train, size, stride)) > _TOO_CROWDED:
        yield (
            f"Warning: the objects are too close together for {subject}. At {size[0]}x{size[1]}, "
            f"{share:.0%} of them share a cell with another, and cannot be found. "
            f"Bring the camera nearer, or {cure}."
        )
