"""Finding near-copies, such as the frames of a burst, in time that grows with their number.

Coarse thumbnails, which a small movement hardly changes, suggest a few pairs for each picture.
Finer ones then decide, once they have been slid over each other.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Pixels

Indices = NDArray[np.intp]
Floats = NDArray[np.float32]

_COARSE_SIDE, _COARSE_CORRELATION = 8, 0.8
_FINE_SIDE, _FINE_CORRELATION = 32, 0.96
_TINY_CORRELATION = 0.99
"""For pictures smaller than a fine thumbnail, in which different things often look alike."""
_ROUNDS, _BITS, _NEIGHBOURS = 24, 24, 2
_SUGGESTIONS = 3
_FEWEST_FOR_BACKGROUND = 20
_CHUNK_BYTES = 2**20


def near_copies(images: Pixels, others: Pixels) -> Indices:
    """For each image, the index of a near-copy among `others`, or -1."""
    found = np.full(len(images), -1, np.intp)
    if len(images) and len(others):
        ours, theirs = _pairs(images, others)
        found[ours] = theirs
    return found


def _pairs(images: Pixels, others: Pixels) -> tuple[Indices, Indices]:
    # What all the pictures share, such as a fixed camera's background, is no likeness.
    background = np.zeros(others.shape[1:], np.float32)
    if len(others) >= _FEWEST_FOR_BACKGROUND:
        background = others.mean(0, dtype=np.float32)
    coarse = [_unit(_thumbnails(each, background, _COARSE_SIDE, 1)) for each in (images, others)]
    ours, theirs = _suggested(coarse[0], coarse[1])
    tiny = min(images.shape[1:3]) < _FINE_SIDE
    reach, blur, least = (0, 1, _TINY_CORRELATION) if tiny else (2, 2, _FINE_CORRELATION)
    alike = np.empty(len(ours), bool)
    for chunk in _chunks(len(ours), images[0].size):
        first = _thumbnails(images[ours[chunk]], background, _FINE_SIDE, blur)
        second = _thumbnails(others[theirs[chunk]], background, _FINE_SIDE, blur)
        alike[chunk] = _best_correlation(first, second, reach) > least
    return ours[alike], theirs[alike]


def _suggested(ours: Floats, theirs: Floats) -> tuple[Indices, Indices]:
    """The likeliest pairs. Sorting by the signs of random projections brings like ones together."""
    rows = np.arange(len(ours))
    best = np.full((len(ours), _SUGGESTIONS), _COARSE_CORRELATION, np.float32)
    found = np.full(best.shape, -1, np.intp)
    random = np.random.RandomState(0)
    for _ in range(_ROUNDS):
        planes = random.standard_normal((ours.shape[1], _BITS)).astype(np.float32)
        our_codes, their_codes = ((t @ planes > 0) @ 2 ** np.arange(_BITS) for t in (ours, theirs))
        order = np.argsort(their_codes, kind="stable")
        places = np.searchsorted(their_codes[order], our_codes)
        for step in range(-_NEIGHBOURS, _NEIGHBOURS):
            candidates = order[(places + step) % len(order)]
            likeness, worst = np.einsum("ij,ij->i", ours, theirs[candidates]), best.argmin(1)
            new = (found != candidates[:, None]).all(1)
            better = new & (likeness > best[rows, worst])
            best[better, worst[better]] = likeness[better]
            found[better, worst[better]] = candidates[better]
    return np.nonzero(found >= 0)[0], found[found >= 0]


def _best_correlation(first: Floats, second: Floats, reach: int) -> Floats:
    """Of each pair, with the second moved by up to `reach` pixels each way."""
    _, height, width = first.shape
    height, width = height - 2 * reach, width - 2 * reach
    middle = _unit(first[:, reach : reach + height, reach : reach + width])
    moves = itertools.product(range(2 * reach + 1), repeat=2)
    moved = (_unit(second[:, y : y + height, x : x + width]) for y, x in moves)
    return np.max([np.einsum("ij,ij->i", middle, each) for each in moved], axis=0)


def _unit(thumbnails: Floats) -> Floats:
    """Flat, with a mean of 0 and a length of 1, so that a dot product is a correlation."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    flat = flat - flat.mean(1, keepdims=True)
    return flat / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-3)


def _thumbnails(images: Pixels, background: Floats, side: int, blur: int) -> Floats:
    """In gray, without the background, and at most `side` each way."""
    _, height, width, channels = images.shape
    rows, columns = (
        _means(height, side, blur),
        np.repeat(_means(width, side, blur), channels, axis=1),
    )
    thumbnails = np.empty((len(images), len(rows), len(columns)), np.float32)
    for chunk in _chunks(len(images), images[0].size):
        foreground = (images[chunk] - background).reshape(-1, height, width * channels)
        thumbnails[chunk] = rows @ foreground @ columns.T
    return thumbnails


def _means(length: int, side: int, blur: int) -> Floats:
    """The matrix that averages `length` values into at most `side`, `blur` steps either way."""
    count = min(length, side)
    distances = (np.arange(length) + 0.5) * count / length - (np.arange(count)[:, None] + 0.5)
    weights = np.maximum(blur - np.abs(distances), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _chunks(count: int, image_bytes: int) -> list[slice]:
    step = max(1, _CHUNK_BYTES // image_bytes)
    return [slice(start, start + step) for start in range(0, count, step)]
