"""Temperature scaling on validation images, and the threshold that goes with it."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from omniflex_edge.support.documents import Record

_TEMPERATURES = np.geomspace(1 / 8, 8, 97)
_PRIOR_SPREAD = 0.7
"""Of the temperature's logarithm. It matters only when there are few images."""
_RIGHT_ANSWERS_LOST = 0.1
_HIGHEST_THRESHOLD = 0.9


class ScoreCalibration(Record):
    """How to read a model's probabilities. The defaults stand for an uncalibrated model."""

    threshold: float = Field(default=0.8, ge=0, le=1)
    """Recommended: the answer is "don't know" when the highest probability is below this."""
    temperature: float | None = None
    """What the logits were divided by. The weights already include it."""
    validation_images: int = 0
    """How many images chose the two."""

    @property
    def origin(self) -> str:
        """Where the threshold comes from, as a sentence."""
        if self.temperature is None:
            return "The probabilities are not calibrated, so the threshold is only a rule of thumb."
        return (
            "The probabilities were calibrated, and the threshold chosen, on "
            f"{self.validation_images:,} validation images."
        )


def calibrate(logits: NDArray[np.floating], labels: NDArray[np.integer]) -> ScoreCalibration:
    """From images that the model has not learnt. The caller folds the temperature into it."""
    count, classes = logits.shape
    shifted = (logits - logits.max(1, keepdims=True)).astype(np.float64)
    # Platt's targets: even `count` right answers in a row do not justify certainty.
    slip = 1 / (count + 2)
    own = shifted[np.arange(count), labels]
    targeted = ((1 - slip) * own + slip * (shifted.sum(1) - own) / (classes - 1)).sum()

    def totals(temperature: float) -> NDArray[np.float64]:
        return np.exp(shifted / temperature).sum(1)

    def loss(temperature: float) -> float:
        prior = (math.log(temperature) / _PRIOR_SPREAD) ** 2 / 2
        return np.log(totals(temperature)).sum() - targeted / temperature + prior

    temperature = float(min(_TEMPERATURES, key=loss))
    right = 1 / totals(temperature)[logits.argmax(1) == labels]
    return ScoreCalibration(
        threshold=_threshold(right, classes), temperature=temperature, validation_images=count
    )


def _threshold(right: NDArray[np.float64], classes: int) -> float:
    """The whole per cent that nine right answers in ten reach, within sensible ends.

    The lower end is halfway from a guess to certainty, so that a weak model is often unsure.
    """
    lowest = (1 + 1 / classes) / 2
    reached = float(np.quantile(right, _RIGHT_ANSWERS_LOST)) if len(right) else lowest
    return round(min(max(reached, lowest), _HIGHEST_THRESHOLD), 2)
