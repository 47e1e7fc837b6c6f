"""Whether a model's answers show that left and right do not tell the classes apart."""

import numpy as np

from omniflex_edge.datasets.base import Labels

_LEAST_ABOVE_GUESSING = 20
_LEAST_PER_CLASS = 8  # fewer could never fail the test for one class


def survives_mirroring(labels: Labels, answers: Labels, mirrored_answers: Labels) -> bool:
    """Whether a model that has seen no mirrored images gets them right as often as plain ones.

    Without evidence the answer is no.
    """
    counts = np.bincount(labels, minlength=answers.max() + 1)
    right, mirrored = answers == labels, mirrored_answers == labels
    # A model that only guesses does as well on mirrored images, whatever they show.
    if right.sum() - counts.max() < _LEAST_ABOVE_GUESSING or counts.min() < _LEAST_PER_CLASS:
        return False
    # So does one that cannot tell two classes apart, which may be each other's mirror image.
    confusion = np.zeros((len(counts),) * 2)
    np.add.at(confusion, (labels, answers), 1 / counts[labels])
    recall = confusion.diagonal()
    if np.triu(confusion + confusion.T > 0.7 * (recall + recall[:, None]), 1).any():
        return False
    lost, gained = (np.bincount(labels, each) for each in (right & ~mirrored, mirrored & ~right))
    # A sign test for each class, since only one may have a direction, and one for all together.
    return bool(
        np.all(lost - gained <= 2.75 * np.sqrt(lost + gained))
        and (lost - gained).sum() <= 2.5 * np.sqrt((lost + gained).sum())
    )
