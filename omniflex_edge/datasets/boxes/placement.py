"""From a label's edges to shares of the upright picture."""

import numpy as np

from omniflex_edge.datasets.boxes.annotations import Annotation, Box, Labels
from omniflex_edge.datasets.pictures import Geometry

_SLIP = 0.01
"""Of a side. Tools count pixels from 0 or from 1, so this much is cut off without remark."""
_OTHER_SHAPE = 0.05
_FLIPS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that swaps the axes: whether x, and y, then run backwards."""


def placed(annotation: Annotation, picture: Geometry, labels: Labels, shown: str) -> list[Box]:
    """The picture's usable boxes. The others go among the faults."""
    if not annotation.boxes:
        return []
    edges, faults, kept = np.array([box.edges for box in annotation.boxes]), labels.faults, {}
    if not labels.in_fractions:
        edges = _shares(edges, annotation.size, picture, labels, shown)
    for box, given in zip(annotation.boxes, edges, strict=True):
        # A box that was drawn from right to left is the same box.
        own = np.sort(given.reshape(2, 2), 0).ravel()
        inside = own.clip(0, 1)
        key = box.label, tuple(inside.tolist())
        if (inside[2:] <= inside[:2]).any():
            faults.add("boxes that are empty or outside their picture, left out", box.place)
        elif key in kept:
            faults.add("boxes that repeat another, left out", box.place)
        else:
            kept[key] = Box(*key, box.place)
            if np.abs(own - inside).max() > _SLIP:
                faults.add("boxes that run over the edge, and are cut there", box.place)
            if (own != given).any():
                faults.add("boxes whose corners are swapped, and are put right", box.place)
    return list(kept.values())


def _shares(
    edges: np.ndarray,
    stated: tuple[float, float] | None,
    picture: Geometry,
    labels: Labels,
    shown: str,
) -> np.ndarray:
    """A stated size of the same shape is that of the picture before it was shrunk."""
    upright, stated = picture[:2], stated or picture[:2]
    if not _same_shape(stated, upright):
        is_swapped = _same_shape(stated, upright[::-1])
        if is_swapped and picture.orientation in _FLIPS:
            labels.faults.add(
                "pictures labelled before their EXIF turn, whose boxes follow it", shown
            )
            turned = (edges / np.tile(stated[::-1], 2))[:, [1, 0, 3, 2]]
            corners = np.where(np.tile(_FLIPS[picture.orientation], 2), 1 - turned, turned)
            return np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4)
        labels.faults.add("pictures of another shape than their labels say: check them", shown)
        if is_swapped and (edges <= np.tile(stated, 2) + 1).all():
            stated = stated[::-1]
    return edges / np.tile(stated[::-1], 2)


def _same_shape(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    return bool(abs(np.log(first[0] / first[1] * second[1] / second[0])) < _OTHER_SHAPE)
