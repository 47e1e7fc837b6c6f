"""Finding near-copies, such as the frames of a burst, in time that grows with their number."""

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Pixels

_SIDE = 16
_LEAST_CORRELATION = 0.97
_ROUNDS, _BITS, _NEIGHBOURS = 12, 24, 2
_CHUNK = 1024


def near_copies(images: Pixels, others: Pixels) -> NDArray[np.intp]:
    """For each image, the index of a near-copy among `others`, or -1.

    Small thumbnails are sorted by the signs of random projections, which brings like ones
    together, and each is compared with its neighbours in that order.
    """
    found = np.full(len(images), -1, np.intp)
    if not len(images) or not len(others):
        return found
    ours, theirs = _thumbnails(images), _thumbnails(others)
    # What all the pictures share, such as a fixed camera's background, is no likeness.
    background = theirs.mean(0) * (len(theirs) >= 20)
    for thumbnails in (ours, theirs):
        thumbnails -= background
        thumbnails /= np.sqrt(np.einsum("ij,ij->i", thumbnails, thumbnails))[:, None] + 1e-3
    best = np.full(len(images), _LEAST_CORRELATION)
    random = np.random.RandomState(0)
    for _ in range(_ROUNDS):
        planes = random.standard_normal((ours.shape[1], _BITS)).astype(np.float32)
        our_codes, their_codes = ((t @ planes > 0) @ 2 ** np.arange(_BITS) for t in (ours, theirs))
        order = np.argsort(their_codes)
        places = np.searchsorted(their_codes[order], our_codes)
        for step in range(-_NEIGHBOURS, _NEIGHBOURS):
            candidates = order[(places + step) % len(order)]
            likeness = np.einsum("ij,ij->i", ours, theirs[candidates])
            better = likeness > best
            best[better], found[better] = likeness[better], candidates[better]
    return found


def _thumbnails(images: Pixels) -> NDArray[np.float32]:
    """Gray, at most `_SIDE` a side, flattened, and less their own mean brightness."""
    _, height, width, channels = images.shape
    rows, columns = _means(height), np.repeat(_means(width), channels, axis=1) / channels
    thumbnails = np.empty((len(images), len(rows) * len(columns)), np.float32)
    step = max(1, _CHUNK**2 // images[0].size)
    for start in range(0, len(images), step):
        chunk = images[start : start + step].reshape(-1, height, width * channels)
        thumbnails[start : start + step] = (rows @ chunk @ columns.T).reshape(len(chunk), -1)
    thumbnails -= thumbnails.mean(1, keepdims=True)
    return thumbnails


def _means(length: int) -> NDArray[np.float32]:
    """The matrix that averages `length` values down to at most `_SIDE`."""
    count = min(length, _SIDE)
    member = np.arange(length) * count // length == np.arange(count)[:, None]
    return (member / member.sum(1, keepdims=True)).astype(np.float32)
