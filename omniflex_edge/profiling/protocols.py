"""Timing several models against each other. docs/profiling.md states the protocols."""

import gc
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.jobs import isolation
from omniflex_edge.profiling.timings import NOISE_LIMIT, Single, Timing, Warm
from omniflex_edge.runtimes.base import Session
from omniflex_edge.runtimes.loading import Loadable
from omniflex_edge.runtimes.shapes import check_size
from omniflex_edge.support.errors import InputError, OmniflexError, one_line
from omniflex_edge.support.progress import bar, log

BATCH_SIZE = 32
WARM_UP_IMAGES = 320
PASSES = 10
PASS_SECONDS = 2.0
_ROUND_SECONDS, _ROUND_CALLS = 0.1, (10, 100)
_LONGEST_CAUSE = 300

Call = Callable[[], object]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Subject:
    loadable: Loadable
    images: int
    """How many make a pass."""
    samples: Floats | None = None
    """The images, repeated as needed. None stands for random ones."""
    may_shorten: bool = True
    """Whether a pass may have fewer images, to last about `PASS_SECONDS`."""


def measure(subjects: Sequence[Subject]) -> list[Timing | str]:
    """A timing for each subject, or in one line why there is none.

    Each first runs unwarmed in a process of its own, so a crash is laid to the right file. Those
    that ran are then timed in one process, taking turns.
    """
    results: dict[int, Timing | str] = {}
    trials: dict[int, _Trial] = {}
    with bar("unwarmed", len(subjects), "model") as progress:
        for index, subject in enumerate(subjects):
            trial = attempt(subject.loadable.runtime, _unwarmed, subject)
            if isinstance(trial, str):
                results[index] = trial
            else:
                trials[index] = trial
            progress.update()
    if not results:
        _check_shapes_apply(subjects, trials.values())
    groups = [list(trials)] if trials else []
    while groups:
        group = groups.pop()
        pairs = [(subjects[index], trials[index]) for index in group]
        timings = attempt(pairs[0][0].loadable.runtime, _warm, pairs)
        if not isinstance(timings, str):
            results |= zip(group, timings, strict=True)
        elif len(group) == 1:
            results[group[0]] = timings
        else:
            log.warning("The models could not be timed in one process; timing each alone.")
            groups = [[index] for index in group]
    return [results[index] for index in range(len(subjects))]


def attempt(runtime: str, function: Callable[..., _T], *arguments: object) -> _T | str:
    """What `function` returns in a process of its own, or in one line why it failed."""
    try:
        return isolation.call(f"the {runtime} runtime", function, *arguments)
    except (OmniflexError, OSError, MemoryError, RuntimeError) as error:
        log.debug(f"The {runtime} runtime failed.", exc_info=True)
        return one_line(error, _LONGEST_CAUSE)


class _Trial(NamedTuple):
    images: int
    """How many make a pass."""
    unwarmed_ms: float
    shape_names: frozenset[str]


def _unwarmed(subject: Subject) -> _Trial:
    session = subject.loadable.open()
    images, first_ms, total_ms = 0, 0.0, 0.0
    for call, count in _batches(session, subject, subject.images):
        try:
            total_ms += time_ms(call)
        except Exception as error:  # Each runtime has its own kinds.
            hint = "" if session.fixed_batch else " (--shape sets another size)"
            raise InputError(f"a batch of {count}{hint} does not run: {one_line(error)}") from None
        images, first_ms = images + count, first_ms or total_ms
        # The first batch also pays for what the runtime sets up, which says nothing of the rest.
        if subject.may_shorten and total_ms - first_ms >= PASS_SECONDS * 1000:
            break
    return _Trial(images, total_ms / images, session.shape_names)


def _check_shapes_apply(subjects: Sequence[Subject], trials: Iterable[_Trial]) -> None:
    known = {name for trial in trials for name in trial.shape_names}
    for name in {name for subject in subjects for name in subject.loadable.shapes} - known:
        choices = f": there are {', '.join(map(repr, sorted(known)))}" if known else ""
        raise InputError(f"--shape names {name!r}, which is no input or dimension here{choices}")


class _Bench:
    """One warmed subject and its samples so far."""

    def __init__(self, subject: Subject, trial: _Trial) -> None:
        self.session = session = subject.loadable.open()
        self.trial, self.batches = trial, _batches(session, subject, trial.images)
        warm_up = _batches(session, subject, min(trial.images, WARM_UP_IMAGES))
        # The last batch of a pass may be smaller, and each shape warms up anew.
        _run(warm_up if session.whole_passes else warm_up + self.batches[-1:])
        self.single, self.calls = None, 0
        if session.fixed_batch in (None, 1):
            self.single = session.prepare(_images(session, subject, 1))
            fastest = min(time_ms(self.single) for _ in range(3))
            self.calls = int(np.clip(_ROUND_SECONDS * 1000 / fastest, *_ROUND_CALLS))
        self.passes: list[float] = []
        self.rounds: list[list[float]] = []

    def take_turn(self) -> None:
        self.passes.append(time_ms(lambda: _run(self.batches)) / self.trial.images)
        if self.single:
            self.single()
            self.rounds.append([time_ms(self.single) for _ in range(self.calls)])

    def timing(self) -> Timing:
        batch_size = self.session.fixed_batch or BATCH_SIZE
        warm = Warm.of(self.trial.images, batch_size, self.passes)
        single = Single.of(self.rounds) if self.rounds else None
        spread = max(warm.sd_ms / warm.mean_ms, single.round_spread if single else 0)
        return Timing(
            runtime=self.session.info,
            inputs=self.session.inputs(batch_size),
            dynamic_inputs=self.session.dynamic_inputs,
            warm=warm,
            unwarmed_ms=self.trial.unwarmed_ms,
            batch1=single,
            noisy=spread > NOISE_LIMIT,
        )


def _warm(pairs: Sequence[tuple[Subject, _Trial]]) -> list[Timing]:
    with bar("timing", PASSES + 1, "round") as progress:
        benches = [_Bench(*pair) for pair in pairs]
        progress.update()
        for turn in range(PASSES):
            gc.collect()
            gc.disable()
            # Taking turns spreads any drift of the machine evenly over the models.
            for bench in benches[:: -1 if turn % 2 else 1]:
                bench.take_turn()
            gc.enable()
            progress.update()
    return [bench.timing() for bench in benches]


def _batches(session: Session, subject: Subject, images: int) -> list[tuple[Call, int]]:
    """The calls that run about `images` images, each with the number that it runs."""
    size = images if session.whole_passes else session.fixed_batch or BATCH_SIZE
    full, rest = divmod(images, size)
    if session.fixed_batch:
        full, rest = max(full, 1), 0
    batches = [(session.prepare(_images(session, subject, size)), size)] * full if full else []
    if rest:
        batches.append((session.prepare(_images(session, subject, rest)), rest))
    return batches


def _run(batches: Iterable[tuple[Call, int]]) -> None:
    for call, _ in batches:
        call()


def _images(session: Session, subject: Subject, count: int) -> Floats:
    shape = (count, *session.input_shape)
    if subject.samples is not None:
        return np.resize(subject.samples, shape)
    check_size(next(iter(session.inputs(count))), shape)
    return np.random.default_rng(0).random(shape, np.float32)


def time_ms(call: Call) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000
