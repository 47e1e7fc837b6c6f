"""Notices and progress bars. Both go to stderr, so that stdout holds only results."""

import logging
from typing import Any

from tqdm import tqdm

log = logging.getLogger("omniflex_edge")


def bar(description: str, total: float | None, unit: str = "it") -> "tqdm[Any]":
    """A progress bar, drawn only on a terminal and when notices are on."""
    hidden = None if log.isEnabledFor(logging.INFO) else True
    # A bar goes where the notices go, which in a child process is not `sys.stderr`.
    streams = (h.stream for h in log.handlers if isinstance(h, logging.StreamHandler))
    stream = next(streams, None)
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=hidden, file=stream)
