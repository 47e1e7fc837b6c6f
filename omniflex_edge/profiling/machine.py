"""Describing the machine that a measurement was taken on."""

import os
import platform
from functools import cache

import cpuinfo

from omniflex_edge.profiling.timings import Machine
from omniflex_edge.store.runs import versions


def describe(gpu: str | None = None) -> Machine:
    return Machine(
        cpu=_cpu(),
        cores=os.cpu_count() or 1,
        gpu=gpu,
        system=f"{platform.system()} {platform.machine()}",
        versions=versions("numpy"),
    )


@cache  # cpuinfo takes a second
def _cpu() -> str:
    """With its family and model, since virtual machines give several generations one name."""
    info = cpuinfo.get_cpu_info()
    brand: str = info.get("brand_raw", platform.machine())
    numbers = ", ".join(f"{key} {info[key]}" for key in ("family", "model") if key in info)
    return f"{brand} ({numbers})" if numbers else brand
