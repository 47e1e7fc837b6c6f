"""The errors a caller can act on. Each carries the exit status of the command line."""

from typing import Any


class OmniflexError(Exception):
    """Base of every error that the package raises on purpose."""

    exit_status = 2

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class InputError(OmniflexError, ValueError):
    """A file, option or value cannot be used."""


class NewerFormatError(InputError):
    """A later release wrote the file."""


class UnavailableError(OmniflexError):
    """A device, runtime or tool is missing, or would not run."""


class OutOfMemoryError(UnavailableError):
    """A library could not load, or its process died, for lack of memory."""


class CheckFailedError(OmniflexError):
    """The work was done, but its result missed a check such as parity or a budget."""

    exit_status = 1


class PoorModelError(CheckFailedError):
    """The model is no better than guessing, or clearly worse in integers. `report` was written."""


def one_line(error: BaseException, limit: int = 500) -> str:
    """An error's message for a table or a log. Runtimes repeat a line for every tensor."""
    if isinstance(error, MemoryError):
        return "out of memory"
    lines = dict.fromkeys(filter(None, (" ".join(s.split()) for s in str(error).splitlines())))
    text = " ".join(lines) or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
