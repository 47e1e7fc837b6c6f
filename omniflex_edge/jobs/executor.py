"""Running many jobs, in processes on this machine or on a Dask cluster.

    with Executor(scheduler=None, workers=2) as executor:
        jobs = (Job(f"seed {r.seed}", score, (dataset, spec, r), tag=r) for r in recipes)
        for outcome in executor.run(jobs):
            print(outcome.job.name, outcome.error or outcome.value)

A job's function must be importable where it runs, and its arguments and result picklable. It
must use no path of the caller's: a cluster need not share a file system. It should import
TensorFlow inside its body, so that the caller is spared the import.
"""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from omniflex_edge.jobs.process import Process, limits
from omniflex_edge.jobs.worker import Call, Message
from omniflex_edge.support.errors import InputError, one_line
from omniflex_edge.support.progress import log

if TYPE_CHECKING:
    from omniflex_edge.jobs.cluster import Cluster

MAX_WORKERS = 256
_ATTEMPTS = 3

_T = TypeVar("_T")


@dataclass(frozen=True)
class Job(Generic[_T]):
    """The call `function(*arguments)`.

    With `on_epoch` it is `function(*arguments, resume=..., on_epoch=...)`, the signature of
    `training.loop.train`. Each checkpoint that the function reports then goes to `on_epoch`
    in the caller's thread, and a job that loses its process goes on from the last of them.

    An argument with a `cache_key`, such as a dataset, is sent to a worker once for as long as its
    jobs keep using it.
    """

    name: str
    function: Callable[..., _T]
    arguments: tuple[object, ...] = ()
    resume: object = None
    on_epoch: Callable[[Any], None] | None = None
    tag: Any = None
    """Anything by which the caller knows the job. It is not sent."""


@dataclass(frozen=True)
class Outcome(Generic[_T]):
    job: Job[_T]
    value: _T | None
    """What the function returned; None if it failed."""
    error: str | None
    """Why it failed, in one line; None if it did not."""
    alone: bool
    """Whether no other job of this executor ran on the same machine meanwhile."""


class Slot(Protocol):
    """A place that runs one call at a time."""

    host: str

    def start(self, call: Call) -> None: ...

    def receive(self) -> list[Message]:
        """What has come since the last time, without waiting."""

    def stop(self) -> None:
        """Abandon the call. The slot can take another."""


@dataclass
class _Attempt:
    job: Job[Any]
    resume: object
    losses: int = 0
    """Processes lost since the last checkpoint."""
    alone: bool = True


class Executor:
    """Long-lived worker processes, started when first needed, which die with this process.

    Without `scheduler` there are `workers` of them on this machine. With the address of a Dask
    scheduler there is one for each GPU of the cluster, and one for each Dask worker that has no
    GPU; workers may come and go.

    `threads` limits each job's CPU threads. It defaults to 1 for several local workers, and
    otherwise to the libraries' own choice.
    """

    def __init__(
        self, scheduler: str | None = None, workers: int = 1, threads: int | None = None
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"the number of jobs must be 1 to {MAX_WORKERS}, but is {workers}")
        environment = limits(threads or (1 if workers > 1 else None))
        self._processes = [Process(environment) for _ in range(workers)]
        self._cluster: Cluster | None = None
        if scheduler is not None:
            from omniflex_edge.jobs import cluster

            self._cluster = cluster.Cluster(scheduler, threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers, and whatever they are running."""
        for process in self._processes:
            process.stop()
        if self._cluster:
            self._cluster.close()

    def _slots(self) -> Sequence[Slot]:
        return self._cluster.slots() if self._cluster else self._processes

    @property
    def capacity(self) -> int:
        """How many jobs can run at once, now."""
        return len(self._slots())

    def run(self, jobs: Iterable[Job[_T]], alone: bool = False) -> Iterator[Outcome[_T]]:
        """Yield one outcome for each job, in the order in which they end.

        A job is taken from `jobs` only when a worker is free, so a generator can load data late,
        or stop at a deadline. A job that raises or hangs has failed. One whose process dies is
        started again, and has failed if that happens three times without a new checkpoint. None
        stops the others. With `alone`, each machine runs one job at a time, as timing needs.

        Call `run` as often as needed, one call at a time. Leaving the loop early stops the jobs
        that are still running.
        """
        source: Iterator[Job[_T]] | None = iter(jobs)
        again: deque[_Attempt] = deque()
        running: dict[Slot, _Attempt] = {}
        try:
            while source or again or running:
                for slot in self._slots():
                    if slot in running or (alone and any(s.host == slot.host for s in running)):
                        continue
                    if not again and source and (job := next(source, None)):
                        again.append(_Attempt(job, job.resume))
                    if not again:
                        source = None
                        break
                    _start(slot, again.popleft(), running)
                news = [(slot, message) for slot in running for message in slot.receive()]
                for slot, message in news:
                    if outcome := _handle(slot, message, running, again):
                        yield outcome
                if not news and (source or again or running):
                    time.sleep(0.1 if self._cluster else 0.02)
        finally:
            for slot in running:
                slot.stop()


def _start(slot: Slot, attempt: _Attempt, running: dict[Slot, _Attempt]) -> None:
    for other, neighbour in running.items():
        if other.host == slot.host:
            neighbour.alone = attempt.alone = False
    running[slot] = attempt
    job = attempt.job
    slot.start(Call.of(job.function, job.arguments, job.on_epoch is not None, attempt.resume))


def _handle(
    slot: Slot, message: Message, running: dict[Slot, _Attempt], again: deque[_Attempt]
) -> Outcome[Any] | None:
    attempt = running[slot]
    job, kind, content = attempt.job, message.kind, pickle.loads(message.content)
    if kind == "notice":
        level, text = content
        log.log(level, f"{job.name}: {text}")
        return None
    if kind == "epoch":
        attempt.resume, attempt.losses = content, 0
        if job.on_epoch:
            job.on_epoch(content)
        return None
    del running[slot]
    if kind == "done":
        return Outcome(job, content, None, attempt.alone)
    if kind == "failed":
        log.debug(f"{job.name} failed.", exc_info=content)
        return Outcome(job, None, one_line(content), attempt.alone)
    if kind == "hung":
        return Outcome(job, None, f"it {content}", attempt.alone)
    attempt.losses += 1
    cause = f"its process died ({content})"
    if attempt.losses < _ATTEMPTS:
        log.warning(f"{job.name}: {cause}; starting it again.")
        again.append(attempt)
        return None
    return Outcome(job, None, cause, attempt.alone)
