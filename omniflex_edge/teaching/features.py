"""The teacher's pass over many pictures, and the cache that spares it the next time."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache

import numpy as np

from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Floats
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.support.errors import UnavailableError
from omniflex_edge.support.files import cache_dir
from omniflex_edge.support.progress import bar, log
from omniflex_edge.support.units import format_time
from omniflex_edge.teaching.teacher import Teacher, TeacherWeights

SIDE = 168
"""At 112 the pass takes under half as long, but the teacher loses up to 17 points."""
_CHUNK = 64
_VERSION = 1
"""In the cache's file name. It changes with the forward pass."""


def of(teacher: Teacher, views: Iterable[Pixels], count: int, executor: Executor) -> Floats:
    """A row of 16-bit floats for each of `count` RGB pictures, which are taken a few at a time."""
    keys, weights, times = list[bytes](), cache(teacher.weights), list[float]()
    with _cache(teacher) as stored, bar("The teacher looks", count, "picture") as progress:

        def row(key: bytes) -> tuple[bytes] | None:
            return stored.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone()

        def jobs() -> Iterator[Job[Floats]]:
            waiting: dict[bytes, Pixels] = {}
            for view in views:
                keys.append(key := hashlib.sha256(view.tobytes()).digest()[:16])
                if key in waiting or row(key):
                    progress.update()
                else:
                    waiting[key] = view
                if waiting and (len(waiting) == _CHUNK or len(keys) == count):
                    pixels = np.stack(list(waiting.values()))
                    yield Job("The teacher", _pass, (weights(), pixels), tag=list(waiting))
                    waiting = {}

        for outcome in executor.run(jobs()):
            if outcome.value is None:
                raise UnavailableError(f"the teacher {teacher.name} failed: {outcome.error}")
            rows = zip(outcome.job.tag, map(bytes, outcome.value), strict=True)
            with stored:
                stored.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            progress.update(len(outcome.value))
            times.append(time.monotonic())
            # Each worker's first chunk also loads TensorFlow.
            if len(times) == 2 * executor.capacity + 1 and (left := count - len(keys)) > _CHUNK:
                seconds = (times[-1] - times[0]) / (len(times) - 1) * left / _CHUNK
                log.info(f"The teacher needs about {format_time(1000 * seconds)} for the rest.")
        found = bytearray()
        for key in keys:
            found += (row(key) or (b"",))[0]
    return np.frombuffer(found, "<f2").reshape(count, -1)


def _pass(weights: TeacherWeights, images: Pixels) -> Floats:
    from omniflex_edge.teaching import dinov2

    return dinov2.features(weights, images).astype("<f2")


@contextmanager
def _cache(teacher: Teacher) -> Iterator[sqlite3.Connection]:
    path = cache_dir("teachers") / f"features-{_VERSION}-{teacher.identity}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as stored:
            stored.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            yield stored
    except sqlite3.Error as error:
        raise UnavailableError(f"cannot use the cache {path}: {error}. It may be deleted") from None
