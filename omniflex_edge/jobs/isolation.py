"""Calling one of our functions in a fresh process.

Converters and runtimes can abort their process, and write freely to its stderr. In a child,
the first becomes an ordinary error and the second is shown only when it explains one.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from omniflex_edge.support import native
from omniflex_edge.support.errors import OmniflexError, UnavailableError
from omniflex_edge.support.progress import log

_T = TypeVar("_T")


def call(what: str, function: Callable[..., _T], *arguments: object) -> _T:
    """Return or raise what `function(*arguments)` does. `what` names the job in an error."""
    native.configure()
    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((function, arguments)))
        command = [sys.executable, "-P", "-m", __name__, name, str(log.getEffectiveLevel())]
        # NumPy's products here are small, and on a busy machine its threads spin for each other.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as child:
            try:
                status = child.wait()
            finally:
                child.kill()
        if status != 0:
            raise UnavailableError(_crash(what, status, folder / "log"))
        failed, result = pickle.loads((folder / "result").read_bytes())
    if failed:
        raise result
    return result


def _crash(what: str, status: int, native_log: Path) -> str:
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    lines = native_log.read_text(errors="replace").splitlines() if native_log.exists() else []
    last = f" Its last words: {lines[-1][:300]}" if lines else ""
    return f"{what} crashed its process ({cause}).{last}"


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve(folder: Path, level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    terminal = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    if level > logging.DEBUG:
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT), 2)
    os.dup2(2, 1)
    log.setLevel(level)
    log.addHandler(logging.StreamHandler(terminal))
    log.propagate = False
    function, arguments = pickle.loads((folder / "call").read_bytes())
    outcome: tuple[bool, object]
    try:
        outcome = False, function(*arguments)
    except (OmniflexError, OSError, MemoryError) as error:
        outcome = True, error
    except Exception:
        outcome = True, RuntimeError(traceback.format_exc())
    (folder / "result").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # TensorFlow takes a second to tear down what the system frees at once.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
