"""Small gray versions of pictures, and how much two of them differ once they are aligned."""

import math

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets.base import Pixels

Floats = NDArray[np.float32]

SIDE = 32
_AXIS = np.arange(SIDE)
_TAPER = np.sin(np.pi * (_AXIS + 0.5) / SIDE)
_WINDOW = np.outer(_TAPER, _TAPER).astype(np.float32)
_MOVES = np.arange(-4, 5)
_MARGIN = 3
"""A picture that was moved has anything at its edges."""
_STILL = 0.2
"""Pictures that lie this few pixels apart were not moved, and their edges count."""
_PATCH = 4
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CHUNK_BYTES = 2**20


def chunks(count: int, images: Pixels) -> list[slice]:
    """Slices of `count` such images that are small enough to work on as floats."""
    step = max(1, _CHUNK_BYTES // max(math.prod(images.shape[1:]), 8 * SIDE**2))
    return [slice(start, start + step) for start in range(0, count, step)]


def of(images: Pixels) -> Floats:
    _, height, width, channels = images.shape
    gray = _LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    columns = np.kron(_means(width), gray)
    return _means(height) @ images.reshape(-1, height, width * channels) @ columns.T


def spectra(thumbnails: Floats) -> NDArray[np.complexfloating]:
    """The Fourier transform of each one's middle, without its mean."""
    mean = (thumbnails * _WINDOW).sum((1, 2), keepdims=True) / _WINDOW.sum()
    return np.fft.rfft2((thumbnails - mean) * _WINDOW)


def differences(first: Floats, second: Floats) -> Floats:
    """Of each pair: the RMS difference in its least alike patch, as a share of the contrast.

    The worst patch counts, so that two objects on one background differ as the objects do.
    """
    second, overlap, moved = _aligned(first, second)
    first, second = _standardized(first, overlap), _standardized(second, overlap)
    mean = (first + second) / 2
    down, across = np.gradient(mean, axis=(1, 2))
    x = _AXIS.astype(np.float32) / SIDE - 0.5
    y = x[:, None]
    # Least squares takes out, to first order: exposure, a sub-pixel shift, a turn and a zoom.
    changes = (mean**0, mean, mean**2, down, across, down * x - across * y, down * y + across * x)
    terms = np.stack(changes, 1).reshape(len(mean), len(changes), -1)
    rest, overlap = (first - second).reshape(len(mean), -1, 1), overlap.reshape(len(mean), 1, -1)
    inner = terms * overlap
    gram = inner @ terms.swapaxes(1, 2) + np.eye(len(changes), dtype=np.float32) / 100
    amounts = np.linalg.solve(gram, inner @ rest)
    rest -= terms.swapaxes(1, 2) @ amounts
    moved |= np.abs(amounts[:, 3:]).max((1, 2)) > _STILL
    rest[moved] *= overlap[moved].swapaxes(1, 2)
    patches = np.kron(np.eye(SIDE // _PATCH), np.ones(_PATCH) / _PATCH).astype(np.float32)
    return np.sqrt((patches @ rest.reshape(mean.shape) ** 2 @ patches.T).max((1, 2)))


def _aligned(first: Floats, second: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The second moved onto the first by whole pixels, a mask of their overlap, and which moved."""
    cross = spectra(first).conj() * spectra(second)
    correlation = np.fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-6))[:, _MOVES[:, None], _MOVES]
    best = np.divmod(correlation.reshape(len(first), -1).argmax(1), len(_MOVES))
    rows, columns = ((_AXIS + _MOVES[each, None]) % SIDE for each in best)
    inner = (_AXIS >= _MARGIN) & (_AXIS < SIDE - _MARGIN)
    overlap = (inner & inner[rows])[:, :, None] & (inner & inner[columns])[:, None]
    moved = second[np.arange(len(second))[:, None, None], rows[:, :, None], columns[:, None]]
    return moved, overlap.astype(np.float32), (rows[:, 0] != 0) | (columns[:, 0] != 0)


def _standardized(thumbnails: Floats, mask: Floats) -> Floats:
    weights = mask / mask.sum((1, 2), keepdims=True)
    centred = thumbnails - (thumbnails * weights).sum((1, 2), keepdims=True)
    return centred / np.sqrt((centred**2 * weights).sum((1, 2), keepdims=True) + 1e-3)


def _means(length: int) -> Floats:
    """The matrix that blurs and resamples `length` values to `SIDE`."""
    distances = (np.arange(length) + 0.5) * SIDE / length - (_AXIS[:, None] + 0.5)
    weights = np.maximum(max(2, 1.25 * SIDE / length) - np.abs(distances), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
