"""A child process that runs one call after another. `isolation` and the executors are built on it.

It is a fresh interpreter that never imports the caller's `__main__`, so it can be started from a
script without a guard, a notebook, or a daemonic process such as a Dask worker.

loky does not serve here. It refuses daemonic callers, its trackers import modules from the working
folder, and its workers share the caller's streams and outlive it. tests/jobs has each case.
"""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from omniflex_edge.jobs import worker
from omniflex_edge.jobs.worker import Call, Message
from omniflex_edge.support import native
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import format_time, parse_time_ms

_TIMEOUT = "OMNIFLEX_EDGE_TIMEOUT"
_THREAD_LIMITS = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Process:
    """The caller's end. The process starts with the first call, and again after it has died.

    `level` is the least level of the notices that it sends, and `bars` asks for its progress bars.
    """

    host = "localhost"

    def __init__(
        self, environment: Mapping[str, str], level: int = logging.WARNING, bars: bool = False
    ) -> None:
        self.environment, self._level, self._bars = environment, level, bars
        self._child: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] | None = None
        self._held: set[str] = set()
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._limit = time_limit()
        self._silent = self._looked = 0.0

    def start(self, call: Call) -> None:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            self._child = self._spawn()
        elif self._stderr:
            # What an earlier call wrote must not explain this one's crash.
            with contextlib.suppress(ValueError):
                self._stderr.seek(0)
                self._stderr.truncate()
        datasets = {key: None if key in self._held else d for key, d in call.datasets.items()}
        self._held = set(datasets)
        assert self._child.stdin
        with contextlib.suppress(OSError):  # It has died, which the listener reports.
            pickle.dump((call.body, datasets), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
        self._silent, self._looked = 0.0, time.monotonic()

    def receive(self, seconds: float = 0) -> list[Message]:
        """What has come, up to the end of the call. Waits this long for the first message.

        A call that has sent no heartbeat for `time_limit` is stopped, and ends as "hung".
        """
        messages: list[Message] = []
        with contextlib.suppress(queue.Empty):
            while not (messages and messages[-1].last):
                messages.append(self._inbox.get(timeout=0 if messages else seconds))
        # A long gap between two looks may be a pause of both processes, as with Ctrl-Z.
        gap, self._looked = min(time.monotonic() - self._looked, 1), time.monotonic()
        self._silent = 0 if messages else self._silent + gap
        if self._silent > self._limit:
            self.stop()
            return [Message.of("hung", stopped_after(self._limit))]
        return [message for message in messages if message.kind != "beat"]

    def stop(self) -> None:
        child, self._child = self._child, None
        self._held, self._inbox = set(), queue.SimpleQueue()
        if child and child.stdin:
            if child.poll() is None:
                worker.kill(child.pid)
            child.wait()
            with contextlib.suppress(OSError):
                child.stdin.close()

    def _spawn(self) -> subprocess.Popen[bytes]:
        native.configure()
        # Native libraries write freely to stderr. It is shown only to explain a crash.
        stderr = None if log.isEnabledFor(logging.DEBUG) else tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = stderr
        serve = f"serve({os.getpid()}, {self._level}, {self._bars})"
        child = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {worker.__name__} import serve; {serve}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**os.environ, "PYTHONPATH": _import_path(), **self.environment},
        )
        threading.Thread(target=_listen, args=(child, stderr, self._inbox), daemon=True).start()
        return child


def time_limit() -> float:
    """Seconds that one call of native code may take, such as loading a model or running a batch."""
    try:
        seconds = parse_time_ms(os.environ.get(_TIMEOUT) or "5min") / 1000
    except InputError as error:
        raise InputError(f"{_TIMEOUT}: {error}") from None
    if seconds < 2:
        raise InputError(f"{_TIMEOUT} must be 2s or more")
    return seconds


def stopped_after(seconds: float) -> str:
    return (
        f"did not answer for {format_time(1000 * seconds)}, and was stopped. "
        f"If it is only slow, raise {_TIMEOUT}, as in {_TIMEOUT}=30min"
    )


def limits(threads: int | None, gpu: str | None = None) -> dict[str, str]:
    """The environment that holds a process to this many threads and to one GPU."""
    environment = dict.fromkeys(_THREAD_LIMITS, str(threads)) if threads else {}
    return environment | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})


def _import_path() -> str:
    """The caller's, without the working folder, whose files might hide the standard modules."""
    paths, root = [str(path) for path in sys.path if path], str(Path(__file__).parents[2])
    return os.pathsep.join(paths if root in paths else [root, *paths])


def _listen(
    child: subprocess.Popen[bytes], stderr: IO[bytes] | None, inbox: queue.SimpleQueue[Message]
) -> None:
    assert child.stdout
    with child.stdout, contextlib.suppress(EOFError, pickle.UnpicklingError):
        for line in child.stdout:
            if line.endswith(worker.GREETING):
                break
        while True:
            inbox.put(pickle.load(child.stdout))
    cause = _cause(child.wait())
    if stderr:
        with stderr:
            stderr.seek(0)
            lines = stderr.read().decode(errors="replace").splitlines()
        if words := [line for line in lines if line.strip() and not line.startswith("INFO")]:
            cause += f"; its last words: {words[-1].strip()[:300]}"
    inbox.put(Message.of("lost", cause))


def _cause(status: int) -> str:
    if status == -9:
        return "Killed, perhaps for lack of memory"
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    # Windows gives the code of the exception, which is known by its hexadecimal form.
    return f"exit status {status if status < 256 else hex(status)}"
