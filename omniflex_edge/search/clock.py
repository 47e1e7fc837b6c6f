"""Sharing out the time limit, with what is not training measured on the way."""

import math
import time
from dataclasses import dataclass

from omniflex_edge.search.trial import Result

# Emulating, exporting and reporting take about as long as setting up this many trainings.
_FINISHING_SETUPS = 8
_TEACHER_SHARE = 1 / 3


@dataclass
class Clock:
    limit: float
    started: float
    """A value of `time.monotonic`."""
    test_images: int
    setup_seconds: float = 1.5
    seconds_per_image: float = 5e-4

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def teacher_took(self, seconds: float) -> None:
        """A long pass counts only in part, or it would leave no time to train the student."""
        self.started += max(seconds - _TEACHER_SHARE * self.limit, 0)

    def learn(self, result: Result) -> None:
        self.setup_seconds += (result.setup_seconds - self.setup_seconds) / 2
        # A few images would mostly time the first call.
        if result.validation and result.validation.validation_images >= 200:
            rate = result.scoring_seconds / result.validation.validation_images
            self.seconds_per_image += (rate - self.seconds_per_image) / 2

    def deadline(self, share: float) -> float:
        """When `share` of the time that is left for training will have passed, as `elapsed`."""
        finishing = _FINISHING_SETUPS * self.setup_seconds
        finishing += self.seconds_per_image * self.test_images
        now = self.elapsed
        return now + share * (self.limit - finishing - now)

    def allowance(self, deadline: float, jobs: int, workers: int, scored_images: int) -> float:
        """Seconds of training for the first of `jobs` that must all end by `deadline`."""
        turns = math.ceil(jobs / max(workers, 1))
        overhead = self.setup_seconds + self.seconds_per_image * scored_images
        return (deadline - self.elapsed) / turns - overhead
