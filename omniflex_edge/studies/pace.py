"""Telling how far the trainings are, and how long they will take."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from omniflex_edge.studies.grid import Training
from omniflex_edge.support.progress import bar, log
from omniflex_edge.support.units import format_time

_NOTICE_SECONDS = 30
_SETUP_SECONDS = 3  # To build, trace and score one model.


class TrainingProgress:
    """Notices on the trainings, with the time left at the pace so far."""

    def __init__(self, cells: Sequence[Training], stack: ExitStack) -> None:
        self._left = {cell: cell.recipe.epochs for cell in cells}
        self._count, self._worked = len(cells), 0.0
        self._started = self._noticed = time.monotonic()
        seconds = self._work_left() + _SETUP_SECONDS * len(cells)
        log.info(
            f"Training {counted(len(cells), 'run')}: roughly {_duration(seconds)} "
            "on one CPU core (estimated)."
        )
        self._bar = stack.enter_context(bar("training", sum(self._left.values()), "epoch"))

    def start(self, cell: Training, epochs: int) -> None:
        if epochs:
            self._say(f"{cell.name}: resuming after epoch {epochs}.")
        self._advance(cell, cell.recipe.epochs - epochs)

    def epoch(self, cell: Training, epochs: int) -> None:
        self._worked += cell.epoch_seconds
        self._advance(cell, cell.recipe.epochs - epochs)
        if time.monotonic() - self._noticed > _NOTICE_SECONDS:
            self._say(f"  {cell.name}: epoch {epochs}/{cell.recipe.epochs}.{self._outlook()}")

    def end(self, cell: Training, result: str) -> None:
        self._advance(cell, 0)
        del self._left[cell]
        done = self._count - len(self._left)
        self._say(f"[{done}/{self._count}] {cell.name}: {result}.{self._outlook()}")

    def _advance(self, cell: Training, left: int) -> None:
        self._bar.update(self._left[cell] - left)
        self._left[cell] = left

    def _work_left(self) -> float:
        return sum(cell.epoch_seconds * epochs for cell, epochs in self._left.items())

    def _outlook(self) -> str:
        elapsed, left = time.monotonic() - self._started, self._work_left()
        # At first the pace is mostly that of importing TensorFlow.
        if not left or self._worked < 20:
            return ""
        return f" About {_duration(left * elapsed / self._worked)} of training left."

    def _say(self, text: str) -> None:
        self._noticed = time.monotonic()
        self._bar.clear()
        log.info(text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    return format_time(1000 * max(round(seconds), 1))
