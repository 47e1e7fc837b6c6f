"""What a dataset's images are like, as far as that decides which changes keep their class."""

import numpy as np

from omniflex_edge.datasets import Split

_SAMPLE = 2000
_THUMBNAIL_SIDE = 16


def photographic(split: Split) -> bool:
    """False for drawings and cut-outs, in which one exact level makes up the background."""
    values = split.shuffled(200).raw.ravel()
    return bool(np.bincount(values).max() < len(values) / 3)


def told_by_light(split: Split) -> bool:
    """Whether brightness or contrast alone goes far to give the class, as with day and night."""
    sample = split.shuffled(_SAMPLE)
    _, labels, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
    for values in np.transpose([(image.mean(), image.std()) for image in sample.raw]):
        residuals = values - (np.bincount(labels, values) / counts)[labels]
        within = (residuals**2).sum() / max(len(values) - len(counts), 1)
        if within < values.var() / 2:
            return True
    return False


def has_orientation(split: Split) -> bool:
    """Whether the images of some class face one way, as digits, arrows and right hands do.

    Where none does, an image is as near to the mirror images of its class as to the plain ones.
    """
    for label in np.unique(split.labels):
        images = split[np.flatnonzero(split.labels == label)].shuffled(300).floats()
        plain, mirrored = _thumbnails(images), _thumbnails(images[:, :, ::-1])
        others = ~np.eye(len(images), dtype=bool)
        near, far = (
            np.max(plain @ each.T, 1, where=others, initial=-1) for each in (plain, mirrored)
        )
        if np.mean(near > far) > 0.7:
            return True
    return False


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Rows of unit length, whose products are the images' correlations."""
    for axis in (1, 2):
        side = images.shape[axis]
        starts = np.unique(np.arange(_THUMBNAIL_SIDE) * side // _THUMBNAIL_SIDE)
        sizes = np.diff(starts, append=side).reshape(-1, *[1] * (3 - axis))
        images = np.add.reduceat(images, starts, axis) / sizes
    rows = images.reshape(len(images), -1)
    rows = rows - rows.mean(1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
