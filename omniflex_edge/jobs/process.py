"""A worker process that runs one call after another, and both ends of the pipes to it."""

import contextlib
import io
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import IO, Any, Literal, NamedTuple

from omniflex_edge.support import native
from omniflex_edge.support.errors import OmniflexError
from omniflex_edge.support.progress import log

Kind = Literal["warning", "epoch", "done", "failed", "lost"]

_THREAD_LIMITS = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Call(NamedTuple):
    body: bytes
    """A pickle that names its datasets by their keys."""
    datasets: dict[str, Any]


class Message(NamedTuple):
    kind: Kind
    content: bytes
    """A pickle, which only the caller opens."""

    @classmethod
    def of(cls, kind: Kind, content: object) -> "Message":
        return cls(kind, pickle.dumps(content))

    @property
    def last(self) -> bool:
        return self.kind in ("done", "failed", "lost")


class Process:
    """The caller's end. The process starts with the first call, and again after it has died."""

    host = "localhost"

    def __init__(self, threads: int | None, gpu: str | None = None) -> None:
        self.threads = threads
        self._environment = dict.fromkeys(_THREAD_LIMITS, str(threads)) if threads else {}
        if gpu:
            self._environment["CUDA_VISIBLE_DEVICES"] = gpu
        self._child: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] | None = None
        self._held: set[str] = set()
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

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
        with contextlib.suppress(BrokenPipeError):  # The listener reports the death.
            pickle.dump((call.body, datasets), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()

    def receive(self) -> list[Message]:
        messages: list[Message] = []
        while not self._inbox.empty() and not (messages and messages[-1].last):
            messages.append(self._inbox.get())
        return messages

    def stop(self) -> None:
        child, self._child = self._child, None
        self._held, self._inbox = set(), queue.SimpleQueue()
        if child and child.stdin:
            child.kill()
            child.wait()
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()

    def _spawn(self) -> subprocess.Popen[bytes]:
        native.configure()
        # Native libraries write freely to stderr. It is shown only to explain a crash.
        stderr = None if log.isEnabledFor(logging.DEBUG) else tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = stderr
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | path | self._environment,
        )
        threading.Thread(target=_listen, args=(child, stderr, self._inbox), daemon=True).start()
        return child


def _listen(
    child: subprocess.Popen[bytes], stderr: IO[bytes] | None, inbox: queue.SimpleQueue[Message]
) -> None:
    assert child.stdout
    with child.stdout, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(child.stdout))
    status = child.wait()
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    if stderr:
        with stderr:
            stderr.seek(0)
            for line in stderr.read().decode(errors="replace").splitlines()[-1:]:
                cause = f"{cause}; its last words: {line[:300]}"
    inbox.put(Message.of("lost", f"its process died ({cause})"))


def serve() -> None:
    """The worker's end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The pipes move to private descriptors, where a stray print cannot corrupt them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
    sending = threading.Lock()

    def read() -> None:
        try:
            while True:
                calls.put(Call(*pickle.load(requests)))
        finally:
            os._exit(1)  # The pipe ends when the parent does, however that comes about.

    def send(kind: Kind, content: object) -> None:
        message = Message.of(kind, content)
        with sending:
            pickle.dump(message, replies)
            replies.flush()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("warning", record.getMessage())

    log.addHandler(Forward(logging.WARNING))
    threading.Thread(target=read, daemon=True).start()
    held: dict[str, Any] = {}
    while True:
        call = calls.get()
        held = {key: held[key] if data is None else data for key, data in call.datasets.items()}
        try:
            send("done", _run(Call(call.body, held), send))
        except OmniflexError as error:
            send("failed", str(error))
        except Exception as error:
            traceback.print_exc()
            send("failed", " ".join(f"{type(error).__name__}: {error}".split())[:500])


def _run(call: Call, send: Callable[[Kind, object], None]) -> object:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> object:
            return call.datasets[key]

    function, arguments, resumable, resume = Unpickler(io.BytesIO(call.body)).load()
    if resumable:
        return function(*arguments, resume=resume, on_epoch=lambda state: send("epoch", state))
    return function(*arguments)
