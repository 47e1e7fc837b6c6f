"""Describing the machine that a measurement was taken on."""

import os
import platform

import cpuinfo

from omniflex_edge.profiling.timings import Machine
from omniflex_edge.store.runs import versions


def describe(gpu: str | None = None) -> Machine:
    return Machine(
        cpu=cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        cores=os.cpu_count() or 1,
        gpu=gpu,
        system=f"{platform.system()} {platform.machine()}",
        versions=versions("numpy"),
    )
