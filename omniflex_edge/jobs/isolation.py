"""Calling one of our functions in a fresh process.

Converters and runtimes can abort or hang, and write freely to stderr. In a child, the first two
become ordinary errors, and what they write is shown only when it explains one.
"""

import os
import pickle
import sys
from collections.abc import Callable
from typing import TypeVar

from omniflex_edge.jobs.process import Process
from omniflex_edge.jobs.worker import Call
from omniflex_edge.support import progress
from omniflex_edge.support.errors import OutOfMemoryError, UnavailableError
from omniflex_edge.support.native import NO_MEMORY

_T = TypeVar("_T")


def call(what: str, function: Callable[..., _T], *arguments: object) -> _T:
    """Return or raise what `function(*arguments)` does. `what` names the job in an error."""
    # NumPy's products here are small, and on a busy machine its threads spin for each other.
    environment = {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1")}
    screen = progress.stream or sys.stderr
    bars = screen is not None and screen.isatty()
    process = Process(environment, progress.log.getEffectiveLevel(), bars)
    try:
        process.start(Call.of(function, arguments))
        while True:
            # Windows delivers Ctrl-C only between waits.
            for message in process.receive(seconds=0.5):
                content = pickle.loads(message.content)
                match message.kind:
                    case "notice":
                        progress.log.log(*content)
                    case "bar":
                        print(content, end="", file=screen, flush=True)
                    case "done":
                        return content
                    case "failed":
                        raise content
                    case "hung":
                        raise UnavailableError(f"{what} {content}")
                    case "lost":
                        kind = OutOfMemoryError if NO_MEMORY.search(content) else UnavailableError
                        raise kind(f"{what} crashed its process ({content})")
    finally:
        process.stop()
