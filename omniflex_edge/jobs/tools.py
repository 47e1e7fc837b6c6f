"""Running another program, such as a compiler, within a time limit."""

import contextlib
import math
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from omniflex_edge.jobs import worker


def run(
    command: Sequence[str],
    seconds: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Past `seconds`, it is ended with all that it started, and `TimeoutError` is raised."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        cwd=cwd,
        env=env,
    ) as tool:
        try:
            # Short waits keep a worker's heartbeat going, and a pause with Ctrl-Z counts as one.
            for _ in range(math.ceil(seconds)):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output = tool.communicate(timeout=1)
                    return subprocess.CompletedProcess(command, tool.returncode, *output)
            raise TimeoutError
        finally:
            if tool.poll() is None:
                worker.kill(tool.pid)
