"""The child's end of a `Process`, and what passes between the two ends."""

import _thread
import contextlib
import io
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import psutil

from omniflex_edge.support import progress
from omniflex_edge.support.errors import OmniflexError

Kind = Literal["notice", "bar", "epoch", "beat", "done", "failed", "lost", "hung"]
Send = Callable[[Kind, object], None]

GREETING = b"omniflex-edge worker\n"
"""Precedes the first message. Whatever Python printed as it started comes before it."""


class Call(NamedTuple):
    body: bytes
    """A pickle of the function, its arguments, whether it reports epochs, and its checkpoint."""
    datasets: dict[str, Any]
    """What the pickle's persistent ids stand for."""

    @classmethod
    def of(
        cls, function: object, arguments: tuple, resumable: bool = False, resume: object = None
    ) -> "Call":
        keys = {id(each): each.cache_key for each in arguments if hasattr(each, "cache_key")}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                return keys.get(id(value))

        Pickler(body := io.BytesIO()).dump((function, arguments, resumable, resume))
        return cls(body.getvalue(), {keys[id(a)]: a for a in arguments if id(a) in keys})


class Message(NamedTuple):
    kind: Kind
    content: bytes
    """A pickle, which only the caller opens."""

    @classmethod
    def of(cls, kind: Kind, content: object) -> "Message":
        return cls(kind, pickle.dumps(content))

    @property
    def last(self) -> bool:
        return self.kind in ("done", "failed", "lost", "hung")


def kill(pid: int) -> None:
    """End a process and what it has started, such as a compiler or an emulator."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()


def serve(caller: int, level: int, bars: bool) -> None:
    """Run the calls that come on stdin, until the process `caller` ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The pipes move to private descriptors, where a stray print cannot corrupt them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(GREETING)
    sending = threading.RLock()

    def send(kind: Kind, content: object) -> None:
        message = pickle.dumps(Message.of(kind, content))
        with sending:
            replies.write(message)
            replies.flush()

    _forward_progress(send, level, bars)
    _watch(psutil.Process(caller), send)
    held: dict[str, Any] = {}
    while requests.peek(1):
        body, datasets = pickle.load(requests)
        held = {key: held[key] if data is None else data for key, data in datasets.items()}
        try:
            send("done", _run(Call(body, held), send))
        except (OmniflexError, OSError, MemoryError) as error:
            send("failed", error)
        except Exception as error:
            # A library's own error may not survive pickling, or would make the caller import it.
            unexpected = RuntimeError(f"{type(error).__name__}: {error}")
            unexpected.add_note(traceback.format_exc())
            send("failed", unexpected)


def _watch(caller: psutil.Process, send: Send) -> None:
    """Send heartbeats while the main thread makes progress, and end when the caller does.

    Python runs a signal's handler only in the main thread, and only between two calls of native
    code. So a long job beats all along, and one that is stuck in a runtime falls silent.
    """
    number = signal.Signals["SIGBREAK" if sys.platform == "win32" else "SIGUSR1"]
    answers: list[None] = []
    signal.signal(number, lambda *_: answers.append(None))

    def poll() -> None:
        # This polls, because on Windows a thread that waits on stdin makes `import numpy` hang.
        with contextlib.suppress(psutil.NoSuchProcess, BrokenPipeError):
            while caller.is_running() and caller.status() != psutil.STATUS_ZOMBIE:
                _thread.interrupt_main(number)  # No real signal, so no system call is cut short.
                time.sleep(0.5)
                if answers:
                    answers.clear()
                    send("beat", None)
        kill(os.getpid())

    threading.Thread(target=poll, daemon=True).start()


def _forward_progress(send: Send, level: int, bars: bool) -> None:
    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("notice", (record.levelno, record.getMessage()))

    class Bars(io.StringIO):
        encoding = "utf-8"

        def write(self, text: str) -> int:
            send("bar", text)
            return len(text)

        def isatty(self) -> bool:
            return bars

    progress.log.setLevel(level)
    progress.log.addHandler(Notices())
    progress.log.propagate = False
    progress.stream = Bars()


def _run(call: Call, send: Send) -> object:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> object:
            return call.datasets[key]

    function, arguments, resumable, resume = Unpickler(io.BytesIO(call.body)).load()
    if resumable:
        return function(*arguments, resume=resume, on_epoch=lambda state: send("epoch", state))
    return function(*arguments)
