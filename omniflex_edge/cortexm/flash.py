"""The time that a part spends reading external flash. firmware_notes/budgets.md has the method."""

from collections.abc import Sequence

from omniflex_edge.backends.c.traffic import Reread
from omniflex_edge.cortexm.targets import FlashCache, Target

ASSUMED = FlashCache(size=16 * 1024, line=8, clocks=(16, 28))
"""For a part whose file gives none: quad SPI at half the core's clock, as on an RP2350."""
_LEAST_SHARE = 0.75
"""Of the cache, for the weights. Code or activations take the rest."""


def cache_of(target: Target) -> FlashCache | None:
    return target.flash_cache or (ASSUMED if target.external_flash else None)


def read_ms(
    cache: FlashCache, flash_bytes: int, rereads: Sequence[Reread], mhz: float
) -> tuple[float, float]:
    """At best, a warm cache keeps all it can. At worst it starts cold, and keeps the newest."""
    every = (Reread(flash_bytes, flash_bytes), *rereads)
    fewest = sum(size * (1 - cache.size / far) for size, far in every if far > cache.size)
    most = flash_bytes + sum(size for size, far in rereads if far > _LEAST_SHARE * cache.size)
    line_ms = 1e-3 / (cache.mhz or mhz / 2) / cache.line
    return fewest * min(cache.clocks) * line_ms, most * max(cache.clocks) * line_ms
