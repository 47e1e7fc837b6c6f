"""Which images an export calibrates, chooses and verifies on."""

from typing import NamedTuple

import numpy as np

from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Floats, Graph
from omniflex_edge.quantize.calibration import sample_count

_NO_LABEL = -1
_FEWEST_KEPT, _MOST_KEPT = 8, 200
_VERIFYING_MACS = 6e10


class Inputs(NamedTuple):
    """A raw model's examples. Each holds a row of real values for each sample, and no labels."""

    train: Split
    test: Split

    @classmethod
    def of(cls, values: Floats) -> "Inputs":
        """A quarter is kept from calibration, if enough is left."""
        every = Split(values, np.full(len(values), _NO_LABEL), 1).shuffled(len(values))  # type: ignore[arg-type]
        kept = min(len(every) // 4, _MOST_KEPT)
        return cls(every[kept:], every[:kept]) if kept >= _FEWEST_KEPT else cls(every, every)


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
