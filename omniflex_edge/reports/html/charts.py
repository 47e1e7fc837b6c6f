"""The geometry of the charts that `charts.html.j2` draws.

Places are in per cent, so that a chart stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float
    """Powers of ten."""

    @classmethod
    def around(cls, values: Iterable[float]) -> "LogAxis":
        """With a margin, and wide enough for a few ticks."""
        powers = [math.log10(value) for value in values if value > 0] or [0.0]
        span = max(powers) - min(powers)
        margin = max(0.08 * span, (1 - span) / 2)
        return cls(min(powers) - margin, max(powers) + margin)

    def place(self, value: float) -> float:
        power = math.log10(value) if value > 0 else self.low
        return round(100 * (power - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        """At most six round values."""
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        for steps in ((1, 2, 5), (1, 3), (1,)):
            values = [step * 10.0**power for power in powers for step in steps]
            inside = [value for value in values if 0 <= self.place(value) <= 100]
            if len(inside) <= 6:
                break
        return inside[:: math.ceil(len(inside) / 6)]


@dataclass(frozen=True)
class Mark:
    """How a point looks: its series' colour, or hollow and gray for a published figure."""

    shape: int
    series: int | None


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    mark: Mark
    title: str


@dataclass(frozen=True)
class Bar:
    label: str
    length: float
    """In per cent of the track."""
    text: str
    series: int = 0


@dataclass(frozen=True)
class Span:
    """Two values of one thing, on a shared axis."""

    label: str
    start: float
    end: float
    text: str
    series: int


def peaks(values: Sequence[int], most: int) -> list[int]:
    """Indices of at most `most` values, each the largest of its neighbours."""
    step = math.ceil(len(values) / most)
    places = range(len(values))
    return [max(places[i : i + step], key=values.__getitem__) for i in places[::step]]
