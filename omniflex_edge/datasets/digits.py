"""The 8x8 digits that come with scikit-learn, which the paper calls Micro-Digits."""

import numpy as np

from omniflex_edge.datasets import named
from omniflex_edge.datasets.base import Dataset, Split
from omniflex_edge.datasets.store import Store


def load(_: Store) -> Dataset:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    whole = Split(images.reshape(-1, 8, 8, 1).astype(np.uint8), labels.astype(np.int64), 16)
    # This seed makes the first test image a 6, as in the paper's saliency figure.
    train, test = train_test_split(np.arange(len(whole)), test_size=0.2, random_state=42)
    return named.dataset("digits", whole[train], whole[test])
