"""Timing several models against each other. docs/profiling.md states the protocols."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from omniflex_edge.jobs import isolation
from omniflex_edge.models.weights import Floats
from omniflex_edge.profiling.timings import NOISE_LIMIT, Single, Timing, Warm
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.runtimes.loading import Loadable
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import bar

BATCH_SIZE = 32
WARM_UP_IMAGES = 320
PASSES = 10
PASS_SECONDS = 2.0
_ROUND_SECONDS, _ROUND_CALLS = 0.1, (10, 100)
_MAX_BATCH_VALUES = 2**27

Call = Callable[[], object]


@dataclass(frozen=True)
class Subject:
    loadable: Loadable
    images: int
    """How many make a pass."""
    samples: Floats | None = None
    """The images, repeated as needed. None stands for random ones."""
    may_shorten: bool = True
    """Whether a pass may have fewer images, to last about `PASS_SECONDS`."""


def measure(subjects: Sequence[Subject]) -> list[Timing]:
    """Time all subjects in one process, taking turns, then each unwarmed in one of its own."""
    timings = []
    warmed = isolation.call("A runtime", _warm, subjects)
    with bar("unwarmed", len(subjects), "model") as progress:
        for subject, (info, warm, single) in zip(subjects, warmed, strict=True):
            what = f"Running {subject.loadable.path}"
            unwarmed = isolation.call(what, _unwarmed, subject, warm.images)
            spread = max(warm.sd_ms / warm.mean_ms, single.round_spread if single else 0)
            timings.append(
                Timing(
                    runtime=info,
                    warm=warm,
                    unwarmed_ms=unwarmed,
                    batch1=single,
                    noisy=spread > NOISE_LIMIT,
                )
            )
            progress.update()
    return timings


class _Bench:
    """One warmed subject and its samples so far."""

    def __init__(self, subject: Subject) -> None:
        session = subject.loadable.open()
        self.info, self.batch_size = session.info, session.fixed_batch or BATCH_SIZE
        probe, count = _pass(session, subject, self.batch_size)
        try:
            probe()
        except Exception as error:  # Each runtime has its own kinds.
            raise InputError(f"{subject.loadable.path} does not run: {error}") from None
        images = subject.images
        if subject.may_shorten and not session.whole_passes:
            batches = math.ceil(PASS_SECONDS * 1000 / _milliseconds(probe))
            images = min(images, batches * count)
        self.whole, self.images = _pass(session, subject, images)
        _pass(session, subject, min(self.images, WARM_UP_IMAGES))[0]()
        if not session.fixed_batch and self.images % BATCH_SIZE:
            _pass(session, subject, self.images % BATCH_SIZE)[0]()  # Each shape warms up anew.
        self.single, self.calls = None, 0
        if session.fixed_batch in (None, 1):
            self.single = session.prepare(_images(session, subject, 1))
            fastest = min(_milliseconds(self.single) for _ in range(3))
            self.calls = int(np.clip(_ROUND_SECONDS * 1000 / fastest, *_ROUND_CALLS))
        self.passes: list[float] = []
        self.rounds: list[list[float]] = []

    def take_turn(self) -> None:
        self.passes.append(_milliseconds(self.whole) / self.images)
        if self.single:
            self.single()
            self.rounds.append([_milliseconds(self.single) for _ in range(self.calls)])


def _warm(subjects: Sequence[Subject]) -> list[tuple[RuntimeInfo, Warm, Single | None]]:
    with bar("timing", PASSES + 1, "round") as progress:
        benches = [_Bench(subject) for subject in subjects]
        progress.update()
        for turn in range(PASSES):
            gc.collect()
            gc.disable()
            # Taking turns spreads any drift of the machine evenly over the models.
            for bench in benches[:: -1 if turn % 2 else 1]:
                bench.take_turn()
            gc.enable()
            progress.update()
    return [
        (
            b.info,
            Warm.of(b.images, b.batch_size, b.passes),
            Single.of(b.rounds) if b.rounds else None,
        )
        for b in benches
    ]


def _unwarmed(subject: Subject, images: int) -> float:
    whole, count = _pass(subject.loadable.open(), subject, images)
    return _milliseconds(whole) / count


def _pass(session: Session, subject: Subject, images: int) -> tuple[Call, int]:
    """A call that runs about `images` images in batches, and exactly how many it runs."""
    size = images if session.whole_passes else session.fixed_batch or BATCH_SIZE
    full, rest = divmod(images, size)
    if session.fixed_batch:
        full, rest = max(full, 1), 0
    calls = [session.prepare(_images(session, subject, size))] * full if full else []
    if rest:
        calls.append(session.prepare(_images(session, subject, rest)))

    def whole() -> None:
        for call in calls:
            call()

    return whole, full * size + rest


def _images(session: Session, subject: Subject, count: int) -> Floats:
    shape = (count, *session.input_shape)
    if subject.samples is not None:
        return np.resize(subject.samples, shape)
    if math.prod(shape) > _MAX_BATCH_VALUES:
        raise InputError(
            f"a batch for {subject.loadable.path} has the shape {shape}, and the limit is "
            f"{_MAX_BATCH_VALUES:,} values"
        )
    return np.random.default_rng(0).random(shape, np.float32)


def _milliseconds(call: Call) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000
