"""256-bit perceptual hashes, which differ in few bits between near-copies.

A hash is the signs of random projections of a thumbnail's Fourier magnitudes. The phases, which
say where anything is, are dropped: so a shift hardly changes it, and it holds no picture.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import thumbnails
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.datasets.thumbnails import SIDE, Floats

Hashes = NDArray[np.uint8]
Indices = NDArray[np.intp]

BITS = 256
_MOST_CYCLES = 10
_BLOCK = 1024


def of(images: Pixels) -> Hashes:
    """A row of packed bits for each image. Bundles store these, so the recipe is a format."""
    hashes = np.empty((len(images), BITS // 8), np.uint8)
    for chunk in thumbnails.chunks(len(images), images):
        magnitudes = np.sqrt(np.abs(thumbnails.spectra(thumbnails.of(images[chunk]))))
        hashes[chunk] = np.packbits(magnitudes.reshape(len(magnitudes), -1) @ _planes() > 0, 1)
    return hashes


def nearest(
    ours: Hashes,
    theirs: Hashes,
    groups: tuple[NDArray[np.integer], NDArray[np.integer]] | None = None,
    beyond: Indices | None = None,
) -> tuple[Indices, Indices]:
    """For each of ours, the nearest of theirs and the bits that differ, or else `BITS`.

    Those in its own group are passed over, and those not `beyond` a distance. Among many, only a
    block that shares some bits is searched, a few times over, so the time grows as n log n.
    """
    found, distances = np.zeros(len(ours), np.intp), np.full(len(ours), BITS, np.intp)
    blocks = math.ceil(len(theirs) / _BLOCK)
    for turn in range(min(blocks, 1 + 2 * blocks.bit_length())):
        our_keys, their_keys = (
            np.roll(each, -turn, 1)[:, :8].copy().view(">u8")[:, 0] for each in (ours, theirs)
        )
        parts = np.array_split(np.argsort(their_keys, kind="stable"), blocks)
        homes = np.searchsorted(their_keys[[part[0] for part in parts[1:]]], our_keys, "right")
        order = np.argsort(homes, kind="stable")
        queues = np.split(order, np.searchsorted(homes[order], range(1, blocks)))
        for columns, queue in zip(parts, queues, strict=True):
            signs = _signs(theirs[columns])
            for rows in np.split(queue, range(_BLOCK, len(queue), _BLOCK)):
                table = (BITS - _signs(ours[rows]) @ signs.T) / 2
                if groups:
                    table[groups[0][rows, None] == groups[1][columns]] = BITS
                if beyond is not None:
                    table[table <= beyond[rows, None].astype(np.float32)] = BITS
                least = table.min(1)
                better = least < distances[rows]
                found[rows[better]] = columns[table.argmin(1)[better]]
                distances[rows[better]] = least[better]
    return found, distances


def _signs(hashes: Hashes) -> Floats:
    return np.unpackbits(hashes, 1).astype(np.float32) * 2 - 1


@cache
def _planes() -> Floats:
    """Each projects how the low frequencies stand out from their neighbours."""
    down, across = np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2, indexing="ij")
    cycles = np.hypot(down, across)
    # NumPy promises that RandomState, unlike Generator, gives the same numbers in every release.
    planes = np.random.RandomState(0).standard_normal((BITS, SIDE, SIDE))
    planes *= np.sqrt(cycles) * (cycles > 1) * (cycles <= _MOST_CYCLES)
    planes -= np.mean([np.roll(planes, (y, x), (1, 2)) for y in (-1, 0, 1) for x in (-1, 0, 1)], 0)
    # A real transform holds each frequency for its opposite too.
    opposite = np.roll(planes[:, ::-1, ::-1], 1, (1, 2))
    half = (planes + opposite * (across != 0))[:, :, : SIDE // 2 + 1]
    return half.reshape(BITS, -1).T.astype(np.float32)
