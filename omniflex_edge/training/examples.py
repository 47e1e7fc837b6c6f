"""Labelled and model-labelled pictures together, as the training loop draws them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.datasets import Split
from omniflex_edge.datasets.base import Labels, Pixels
from omniflex_edge.datasets.unlabelled import PixelFile
from omniflex_edge.graph import Floats

_LEAST_LABELLED = 0.1
"""Their share of what is drawn, for which a few labelled pictures are repeated."""


@dataclass(frozen=True)
class Examples:
    labelled: Split
    pixels: PixelFile | Pixels
    rows: NDArray[np.intp]
    """Of `pixels`: the model-labelled pictures."""
    chances: Floats
    """Of each class, for the labelled pictures and then the others."""

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        count = len(self.labelled)
        repeats = max(math.ceil(_LEAST_LABELLED * len(self.rows) / count), 1)
        return np.concatenate(
            [np.tile(np.arange(count), repeats), count + np.arange(len(self.rows))]
        )

    @cached_property
    def labels(self) -> Labels:
        return self.chances.argmax(1)[self._order]

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: NDArray[np.intp]) -> Split:
        chosen, count = self._order[index], len(self.labelled)
        raw, is_labelled = (
            np.empty((len(chosen), *self.labelled.raw.shape[1:]), np.uint8),
            chosen < count,
        )
        raw[is_labelled] = self.labelled[chosen[is_labelled]].pixels()
        raw[~is_labelled] = self.pixels[self.rows[chosen[~is_labelled] - count]]
        return Split(raw, self.labels[index], targets=self.chances[chosen].astype(np.float32))

    def sample(self, count: int) -> Split:
        """Up to `count` different pictures."""
        last = np.arange(len(self) - len(self.chances), len(self))
        return self[np.random.default_rng(0).permutation(last)[:count]]

    def in_memory(self, most_bytes: int) -> "Examples":
        """For a worker that cannot read our files. It has an even choice if not all fit."""
        step = math.ceil(len(self.rows) * self.labelled.raw[0].size / most_bytes) or 1
        rows, count = self.rows[::step], len(self.labelled)
        kept = np.r_[:count, count : len(self.chances) : step]
        return Examples(self.labelled, self.pixels[rows], np.arange(len(rows)), self.chances[kept])
