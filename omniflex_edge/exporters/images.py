"""Which images an export calibrates, chooses and verifies on."""

import numpy as np

from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Graph
from omniflex_edge.quantize.calibration import sample_count

_NO_LABEL = -1
_VERIFYING_MACS = 6e10


def calibration_images(folded: Graph, training: Split) -> tuple[Split, Split]:
    """Training images to calibrate on, and others for choices that depend on accuracy."""
    calibrating, holding = sample_count(folded), verification_count(folded)
    train = training.shuffled(calibrating + holding)
    cut = min(calibrating, (len(train) + 1) // 2)
    return train[:cut], train[cut:] if cut < len(train) else train


def verification_count(folded: Graph) -> int:
    return min(max(int(_VERIFYING_MACS / max(sum(folded.macs.values()), 1)), 200), 1000)


def is_labelled(split: Split) -> bool:
    return bool((split.labels != _NO_LABEL).all())


def unlabelled(
    name: str, pixels: Pixels, class_names: tuple[str, ...], preprocessing: Preprocessing
) -> Dataset:
    """Images that can calibrate an export and show its agreement, but not its accuracy."""
    split = Split(pixels, np.full(len(pixels), _NO_LABEL))
    return Dataset(name, split, split, class_names, preprocessing, kind="npz")
