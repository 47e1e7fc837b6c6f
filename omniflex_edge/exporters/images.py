"""Which images an export calibrates, chooses and verifies on."""

import numpy as np
from PIL import Image

from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Shape
from omniflex_edge.models.spec import ModelSpec

_NO_LABEL = -1
_PATTERNS = 200


def calibration_images(spec: ModelSpec, dataset: Dataset) -> tuple[Split, Split]:
    """Training images to calibrate on, and others for choices that depend on accuracy."""
    calibrating, holding = _affordable(spec, 3e10, 128, 512), verification_count(spec)
    train = dataset.train.shuffled(calibrating + holding)
    cut = min(calibrating, (len(train) + 1) // 2)
    return train[:cut], train[cut:] if cut < len(train) else train


def verification_count(spec: ModelSpec) -> int:
    return _affordable(spec, 6e10, 200, 1000)


def is_labelled(split: Split) -> bool:
    return bool((split.labels != _NO_LABEL).all())


def unlabelled(
    name: str, pixels: Pixels, class_names: tuple[str, ...], preprocessing: Preprocessing
) -> Dataset:
    """Images that can calibrate an export and show its agreement, but not its accuracy."""
    split = Split(pixels, np.full(len(pixels), _NO_LABEL))
    return Dataset(name, split, split, class_names, preprocessing, kind="npz")


def patterns(shape: Shape) -> Pixels:
    """Smooth random images, of every brightness and grain, for a model that comes with no data."""
    rng, (height, width, channels) = np.random.default_rng(0), shape

    def layer(side: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((side, side), np.float32))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    def plane() -> np.ndarray:
        return np.sum([layer(side) * rng.uniform(0, 40) for side in (2, 5, 12, 32)], axis=0)

    images = np.empty((_PATTERNS, *shape), np.uint8)
    for image in images:
        tints = np.stack([plane() for _ in range(channels)], -1) * rng.uniform(0, 0.6)
        image[:] = np.clip(rng.uniform(70, 180) + plane()[..., None] + tints, 0, 255)
    return images


def _affordable(spec: ModelSpec, macs: float, least: int, most: int) -> int:
    """How many images a budget of MACs pays for."""
    return min(max(int(macs / max(spec.folded_macs.total, 1)), least), most)
