"""Groups of near-copies, such as the frames of a burst. Hashes suggest pairs, and pixels decide.

Only pictures of one class are compared: a look-alike with another label flatters no score.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import fingerprints, hashes, thumbnails
from omniflex_edge.datasets.base import ImageIds, Pixels, Split
from omniflex_edge.datasets.hashes import Indices
from omniflex_edge.datasets.parts import Part
from omniflex_edge.datasets.thumbnails import Floats
from omniflex_edge.support.progress import bar, log

_LEAST_SIDE = 8
_LIMIT, _STRICT_LIMIT = 0.3, 0.15
"""The most that near-copies differ. The strict one is for tiny pictures and among look-alikes."""
_SHARE_OF_USUAL = 0.25
"""Nor do they differ by more than this share of what pictures of their class usually do."""
_SAMPLE = 64
_CROWD, _SHARE_OF_CROWD = 16, 0.6
"""A pair is among look-alikes unless it is this much nearer than about the 16th nearest hash."""
_FARTHEST_BITS = 80
_TRIES, _MANY = 4, 2000
"""How many wrong suggestions end a picture's search. In a class of `_MANY`, the first does."""
_MOST_OF_A_CLASS = 0.8
_MOST_NAMED = 10


def grouped(parts: dict[Part, Split], class_names: Sequence[str]) -> dict[Part, Split]:
    """The parts with their `groups`, which may reach from one part into another."""
    splits = list(parts.values())
    if min(splits[0].raw.shape[1:3]) < _LEAST_SIDE:
        return parts
    originals = [fingerprints.original(split) for split in splits]
    groups, labels = np.concatenate(originals), np.concatenate([split.labels for split in splits])
    uniform = []
    with bar("Looking for near-copies", len(labels), "picture") as progress:
        for label in np.unique(labels):
            images = np.concatenate([split.raw[split.labels == label] for split in splits])
            groups[labels == label], all_alike = _of_class(images, groups[labels == label])
            uniform += [repr(class_names[label])] * all_alike
            progress.update(len(images))
    if uniform:
        log.warning(
            f"Warning: nearly all pictures of {', '.join(uniform[:_MOST_NAMED])}"
            + ", ..." * (len(uniform) > _MOST_NAMED)
            + " are near-copies of one another. No split can keep them on one side, so a score "
            "on them says little about other scenes"
        )
    if splits[0].boxes is not None:
        # One scene with other objects in it is another picture, however small they are.
        keys = np.column_stack(
            [groups, np.concatenate([s.contents for s in splits]).astype(np.uint64)]
        )
        every = np.concatenate(originals)
        order = np.argsort(every.byteswap())
        _, first, group = np.unique(keys[order], return_index=True, return_inverse=True, axis=0)
        groups[order] = every[order][first][group.ravel()]
    by_part = np.split(groups, np.cumsum([len(split) for split in splits])[:-1])
    return {
        part: replace(parts[part], originals=own, groups=each)
        for part, own, each in zip(parts, originals, by_part, strict=True)
    }


class Known:
    """A split's pictures, to be found among any others, with their near-copies if `near`."""

    def __init__(self, split: Split, near: bool) -> None:
        self._images = images = split.pixels()
        self._ids = np.union1d(
            fingerprints.original(split), fingerprints.prepared(Split(images, split.labels))
        )
        self._codes = hashes.of(images) if near and min(images.shape[1:3]) >= _LEAST_SIDE else None
        sample = np.arange(len(images))[:: len(images) // _SAMPLE + 1]
        self._limit = _limit(images, sample)[0] if len(sample) > 2 else _STRICT_LIMIT

    def has(self, split: Split) -> NDArray[np.bool_]:
        found = np.isin(fingerprints.original(split), self._ids) | np.isin(
            fingerprints.prepared(split), self._ids
        )
        if self._codes is None or not split:
            return found
        codes, bits = hashes.of(split.raw), np.full(len(split), -1)
        for _ in range(_TRIES):
            nearest, bits = hashes.nearest(codes, self._codes, beyond=bits)
            if len(rows := np.flatnonzero(~found & (bits <= _FARTHEST_BITS))):
                pair = (
                    thumbnails.of(each) for each in (split.raw[rows], self._images[nearest[rows]])
                )
                found[rows] = thumbnails.differences(*pair) < self._limit
        return found


def ids(split: Split) -> ImageIds:
    """Each image's group. Where none were looked for, only identical images share one."""
    return fingerprints.original(split) if split.groups is None else split.groups


def _of_class(images: Pixels, originals: ImageIds) -> tuple[ImageIds, bool]:
    """Each image's group, and whether the class is too much of one piece to be split by them."""
    # The first of a group stands for it. The high bits choose its side, so the low ones choose it.
    keys, first, copies = np.unique(originals.byteswap(), return_index=True, return_inverse=True)
    if len(first) < 3:
        return originals, False
    limit, are_alike = _limit(images, first[:_SAMPLE])
    groups = _linked(images, first, limit)
    sizes = np.bincount(groups)[groups]
    whole = sizes > _MOST_OF_A_CLASS * len(groups)
    groups[whole] = np.flatnonzero(whole)
    all_alike = whole.any() or (are_alike and np.median(sizes) == 1)
    return keys.byteswap()[groups[copies]], bool(all_alike)


def _limit(images: Pixels, sample: Indices) -> tuple[float, bool]:
    """The most that near-copies differ among such images, and whether all are about so near."""
    usual = float(np.quantile(_differences(images, sample, np.roll(sample, 1)), 0.75))
    limit = _STRICT_LIMIT if min(images.shape[1:3]) < thumbnails.SIDE else _LIMIT
    return min(limit, _SHARE_OF_USUAL * usual), usual < limit


def _linked(images: Pixels, chosen: Indices, limit: float) -> Indices:
    """For each chosen image, the first that a chain of near-copies leads to (after Borůvka)."""
    codes, count = hashes.of(images)[chosen], len(chosen)
    groups, seeking = np.arange(count), np.arange(count)
    tries, rejected = np.full(count, _TRIES if count < _MANY else 1), np.full(count, -1)
    crowd = np.zeros(count)
    if limit > _STRICT_LIMIT:
        # Of three thin samples, one is likely to lack the picture's own burst.
        crowd = np.max([hashes.nearest(codes, codes[n::_CROWD])[1] for n in range(3)], 0)
    while len(seeking):
        pair = groups[seeking], groups
        found, bits = hashes.nearest(codes[seeking], codes, pair, rejected[seeking])
        seeking, found, bits = (each[bits <= _FARTHEST_BITS] for each in (seeking, found, bits))
        limits = np.where(bits < _SHARE_OF_CROWD * crowd[seeking], limit, min(limit, _STRICT_LIMIT))
        alike = _differences(images, chosen[seeking], chosen[found]) < limits
        groups = _merged(groups, seeking[alike], found[alike])
        rejected[seeking[~alike]] = bits[~alike]
        tries[seeking[~alike]] -= 1
        seeking = seeking[tries[seeking] > 0]
    return groups


def _merged(groups: Indices, ours: Indices, theirs: Indices) -> Indices:
    """`groups` with each pair in one. The small installs have no SciPy to do this."""
    while (groups[ours] != groups[theirs]).any():
        ends = np.sort([groups[ours], groups[theirs]], 0)
        np.minimum.at(groups, ends[1], ends[0])
        while (groups != groups[groups]).any():
            groups = groups[groups]
    return groups


def _differences(images: Pixels, ours: Indices, theirs: Indices) -> Floats:
    found = np.empty(len(ours), np.float32)
    for chunk in thumbnails.chunks(len(ours), images):
        pair = (thumbnails.of(images[each[chunk]]) for each in (ours, theirs))
        found[chunk] = thumbnails.differences(*pair)
    return found
