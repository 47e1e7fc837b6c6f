"""Notices and progress bars. Both go to stderr, so that stdout holds only results."""

import logging
from typing import Any, TextIO

from tqdm import tqdm

log = logging.getLogger("omniflex_edge")
stream: TextIO | None = None
"""Where bars are drawn, if not on stderr. A child process sends its own to its caller."""


def bar(description: str, total: float | None, unit: str = "it") -> "tqdm[Any]":
    """A progress bar, drawn only on a terminal and when notices are on."""
    hidden = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(desc=description, total=total, unit=unit, leave=False, disable=hidden, file=stream)
