"""Frames with nothing in them, as a covered, dazzled or broken camera gives."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from omniflex_edge.models.spec import Shape
from omniflex_edge.models.weights import Floats
from omniflex_edge.support.documents import Record

FrameKind = Literal["blank", "dark", "noisy"]
_EACH = 12


class EmptyFrames(Record):
    """What a model answers to the test frames of one kind."""

    kind: FrameKind
    frames: int
    answered: int
    """How many reach the threshold, and so get a class in place of "don't know"."""
    highest_probability: float
    highest_class: int


def for_training(count: int, shape: Shape, rng: np.random.Generator) -> Floats:
    """Random empty frames in [0, 1], for a training to show with every class equally likely."""
    height, width, channels = shape

    def sometimes(chance: float) -> np.ndarray:
        return rng.random((count, 1, 1, 1)) < chance

    def uniform(low: float, high: float, size: int = 1) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1, size))

    # Levels beyond the range give frames that are wholly black or white.
    level = np.where(sometimes(0.25), uniform(-0.03, 0.12), uniform(-0.1, 1.1))
    colour = np.where(sometimes(0.25), uniform(-0.2, 1.2, channels), level)
    rows = np.linspace(-1, 1, height)[:, None, None] * uniform(-0.1, 0.1)
    columns = np.linspace(-1, 1, width)[:, None] * uniform(-0.1, 0.1)
    grain = rng.standard_normal((count, *shape), np.float32)
    grain = np.where(sometimes(0.3), grain[..., :1], grain)
    spread = np.where(sometimes(0.5), uniform(0, 0.05), uniform(0.05, 0.4)) * sometimes(0.7)
    frames = colour + (rows + columns) * sometimes(0.25) + spread * grain
    # Random bytes, as from a loose cable, excite a model most, so they get a share of their own.
    frames = np.where(sometimes(0.2), 0.5 + uniform(0.15, 0.7) * grain, frames)
    return np.clip(frames, 0, 1).astype(np.float32)


def for_testing(shape: Shape) -> dict[FrameKind, Floats]:
    """The same frames every time, in [0, 1] and on the 256 levels that a camera gives."""
    # RandomState, unlike Generator, gives the same numbers in every release of NumPy.
    rng, half = np.random.RandomState(0), _EACH // 2

    def ramp(first: float, last: float, count: int) -> np.ndarray:
        return np.linspace(first, last, count)[:, None, None, None] * np.ones(shape)

    colours = rng.uniform(0, 255, (half, 1, 1, shape[2])) * np.ones(shape)
    levels: dict[FrameKind, np.ndarray] = {
        "blank": np.concatenate([ramp(0, 255, half), colours]),
        "dark": rng.normal(ramp(2, 24, _EACH), ramp(1, 8, _EACH)),
        "noisy": np.concatenate(
            [rng.uniform(0, 255, (half, *shape)), rng.normal(128, ramp(10, 60, half))]
        ),
    }
    return {
        kind: (np.clip(frames.round(), 0, 255) / 255).astype(np.float32)
        for kind, frames in levels.items()
    }


def measure(
    predict: Callable[[Floats], Floats], shape: Shape, threshold: float
) -> tuple[EmptyFrames, ...]:
    """`predict` gives class probabilities for NHWC images in [0, 1]."""
    rows = []
    for kind, frames in for_testing(shape).items():
        probabilities = predict(frames)
        rows.append(
            EmptyFrames(
                kind=kind,
                frames=len(frames),
                answered=int((probabilities.max(1) >= threshold).sum()),
                highest_probability=float(probabilities.max()),
                highest_class=int(probabilities.max(0).argmax()),
            )
        )
    return tuple(rows)


def summary(rows: Sequence[EmptyFrames]) -> str:
    """One sentence for a report."""
    frames, answered = sum(row.frames for row in rows), sum(row.answered for row in rows)
    highest = max(row.highest_probability for row in rows)
    if not answered:
        return f'All {frames} blank, dark and noisy test frames get "don\'t know".'
    return (
        f"{answered} of {frames} blank, dark and noisy test frames get a class in place of "
        f'"don\'t know", with a probability of up to {highest:.2f}.'
    )
