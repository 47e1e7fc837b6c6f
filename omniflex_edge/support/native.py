"""Keeping native libraries quiet, and from reporting home."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from omniflex_edge.support.progress import log


def configure() -> None:
    """Set what must be set before TensorFlow or onnxruntime loads. The user's values stand."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not log.isEnabledFor(logging.DEBUG):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@contextmanager
def hushed() -> Iterator[None]:
    """Discard what is written to the process's stderr, unless debug logging is on."""
    if log.isEnabledFor(logging.DEBUG):
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:  # noqa: PTH123
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
