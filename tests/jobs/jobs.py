"""Functions for the executor's workers. They import little, so that a worker starts quickly."""

import os
import subprocess
import sys
import time
from pathlib import Path


def count(last, dies_at=(), resume=None, on_epoch=None):
    """Count to `last`, and return where this process began."""
    first = resume or 0
    for step in range(first + 1, last + 1):
        on_epoch(step)
        if step in dies_at:
            os._exit(3)
    return first


def crash():
    os.write(2, b"out of registers\n")
    os._exit(3)


def meet(folder, name, other):
    """End only once the job `other` has begun."""
    print("this must not reach the pipe")
    Path(folder, name).touch()
    while not Path(folder, other).exists():
        time.sleep(0.01)


def interval():
    started = time.time()
    time.sleep(0.2)
    return started, time.time()


def linger(path):
    Path(f"{path}.new").write_text(str(os.getpid()))
    Path(f"{path}.new").rename(path)
    time.sleep(600)


def mark(dataset):
    """How often this very object has been seen."""
    vars(dataset)["seen"] = vars(dataset).get("seen", 0) + 1
    return vars(dataset)["seen"]


def linger_in_a_tool(path):
    """Wait for a program of its own, whose process id it writes to `path`."""
    tool = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(f"{path}.new").write_text(str(tool.pid))
    Path(f"{path}.new").rename(path)
    tool.wait()


def report():
    from omniflex_edge.support.progress import bar, log

    log.info("100% begun")
    with bar("counting", 3):
        log.debug("too fine")


def stdin_is_empty():
    return os.path.samestat(os.fstat(0), Path(os.devnull).stat())


def toil(seconds):
    """Many short calls of native code."""
    for _ in range(10 * seconds):
        time.sleep(0.1)
    return "finished"
