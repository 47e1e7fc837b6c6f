"""Loading native libraries, and keeping them quiet and from reporting home."""

import gc
import logging
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omniflex_edge.support.errors import OutOfMemoryError, UnavailableError, one_line
from omniflex_edge.support.progress import log

# How the loaders of Linux and Windows, and C++, say that memory ran out.
NO_MEMORY = re.compile(
    "failed to map segment|cannot map zero-fill|Cannot allocate memory|bad_alloc|paging file|"
    "cannot allocate memory|MemoryError|lack of memory"
)


def configure() -> None:
    """Set what must be set before TensorFlow or onnxruntime loads. The user's values stand."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on processors without VNNI, and then trains half as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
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


@contextmanager
def importing(library: str, remedy: str) -> Iterator[None]:
    """Import a native library in this block, and tell why if that fails."""
    configure()
    collecting = gc.isenabled()
    gc.disable()  # Collections find nothing here, and take a tenth of TensorFlow's import.
    try:
        with hushed():
            yield
    except Exception as error:
        # A library wraps the loader's error in pages of advice of its own.
        cause: BaseException = error
        while (inner := cause.__cause__ or cause.__context__) is not None:
            cause = inner
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        if isinstance(cause, MemoryError) or NO_MEMORY.search(str(cause)):
            raise OutOfMemoryError(f"out of memory while loading {library}") from error
        if isinstance(error, ModuleNotFoundError):
            raise UnavailableError(f"this step needs {library} ({error}): {remedy}") from error
        raise UnavailableError(f"{library} did not load: {one_line(cause)}") from error
    finally:
        if collecting:
            gc.enable()


@contextmanager
def utf8_name(path: Path) -> Iterator[str]:
    """A name by which a native library can open `path`, as most take only UTF-8."""
    if _is_utf8(str(path)):
        yield str(path)
        return
    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as folder:
        link = Path(folder, "link")
        # A link to the folder keeps the files beside this one within reach.
        beside = _is_utf8(path.name)
        link.symlink_to((path.parent if beside else path).absolute())
        yield str(link / path.name if beside else link)


def _is_utf8(name: str) -> bool:
    """Python holds each byte of a name that it could not decode as a lone surrogate."""
    return not re.search("[\ud800-\udfff]", name)
