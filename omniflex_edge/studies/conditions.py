"""Noting what a timed job ran on, and whether it had the machine to itself."""

import functools
import os
import time

import psutil

from omniflex_edge.profiling import machine
from omniflex_edge.studies.findings import Conditions

# Other processes may use this many cores, or this share of a large machine: the study itself
# and Dask take a little.
_SPARE_CORES, _SPARE_SHARE = 0.4, 0.1


class Watch:
    """Create one before the timed work, in the process that does it."""

    def __init__(self, device: str) -> None:
        self._hardware = _cpu() if device == "cpu" else f"{device[5:-1]} with {_cpu()}"
        psutil.cpu_percent()
        self._started, self._own = time.perf_counter(), time.process_time()

    def conditions(self) -> Conditions:
        cores = psutil.cpu_count() or 1
        own = (time.process_time() - self._own) / (time.perf_counter() - self._started)
        others = max(psutil.cpu_percent() / 100 * cores - own, 0)
        return Conditions(
            hardware=self._hardware,
            threads=int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or None,
            other_load=round(others, 2),
            alone=others < max(_SPARE_CORES, _SPARE_SHARE * cores),
        )


@functools.cache
def _cpu() -> str:
    found = machine.describe()
    return f"{found.cpu}, {found.cores} cores"
