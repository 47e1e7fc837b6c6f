"""The latency ranges, against published times that they were not chosen from.

The times are in milliseconds, from the closed division of mlcommons/tiny_results_v1.0 and v1.1,
for anomaly detection, ResNet-8, keyword spotting and visual wake words. The misses are kept here,
as firmware_notes/budgets.md reports them: a range that is moved to cover one is chosen from it.
"""

import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.latency import latency_ms

ON_STM32L4R5 = {
    "Bosch": (5.66, 179.02, 62.68, 180.73),
    "Plumerai": (4.05, 167.76, 47.78, 98.76),
    "ST": (6.86, 214.00, 62.87, 118.69),
}
# What CMSIS-NN shows: the STM32L4R5's slowdown, and for each M4 cycle, instructions and M33 cycles.
SLOWDOWN, INSTRUCTIONS, M33_CYCLES = 1.35, 1 / 1.19, 0.9


def misses(ranges, times):
    """How far each time that is outside its range lies from it, in per cent."""
    return [
        round(100 * (time / min(max(time, low), high) - 1))
        for (low, high), time in zip(ranges, times, strict=True)
        if not low <= time <= high
    ]


def test_published_code_that_was_counted_here():
    """OctoML's kernels without CMSIS-NN, built by GCC 12.2 at -O2 and run under `Tracer`."""
    cycles, part = (1_120_979, 43_598_800, 11_025_873, 32_586_900), targets.load("stm32l4r5")
    ranges = [latency_ms(part, "c", None, count, 120) for count in cycles]
    assert misses(ranges, (11.72, 389.26, 144.03, 336.59)) == [1]


@pytest.mark.parametrize(
    ("engine", "core", "mhz", "times", "expected"),
    [
        ("Bosch", "M33", 160, (3.80, 117.74, 39.74, 114.74), []),  # STM32U575
        ("Plumerai", "M33", 160, (3.67, 104.29, 30.04, 59.49), [13]),
        ("ST", "M33", 160, (4.85, 128.21, 38.58, 71.56), []),
        ("Bosch", "M7", 280, (1.36, 46.83, 14.72, 43.66), []),  # STM32H7A3
        ("Plumerai", "M7", 280, (1.35, 50.93, 13.86, 26.82), []),
        ("ST", "M7", 280, (1.82, 51.95, 15.35, 29.63), []),
        ("Bosch", "M7", 216, (1.70, 61.57, 18.42, 57.18), []),  # STM32F746
        ("Plumerai", "M7", 216, (1.71, 62.88, 17.75, 34.08), []),
        ("Plumerai", "M4", 150, (4.46, 188.96, 54.06, 108.30), [20, 23, 23, 19]),  # PSoC 6
    ],
)
def test_closed_code_whose_time_on_one_board_predicts_another(engine, core, mhz, times, expected):
    part = targets.Target(name="board", core=core, mhz=mhz, ram="1M", flash="1M")
    counts = [time * 120_000 / SLOWDOWN for time in ON_STM32L4R5[engine]]
    scale = M33_CYCLES if core == "M33" else 1
    ranges = [latency_ms(part, "tflm", n * INSTRUCTIONS, n * scale, mhz) for n in counts]
    assert misses(ranges, times) == expected
