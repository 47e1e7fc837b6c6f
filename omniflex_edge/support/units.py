"""Sizes and durations as people type and read them."""

import re

from omniflex_edge.support.errors import InputError

# Data sheets and linker scripts mean 1,024 by K and KB alike.
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "b", "ib")
}
_LEAST_TYPED_BYTES = 4097
_MILLISECONDS = {"us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3, "min": 6e4, "h": 3.6e6}


def _quantity(text: str) -> tuple[float, str | None]:
    match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)\s*(\D*?)\s*", text)
    return (float(match[1]), match[2].lower()) if match else (0.0, None)


def parse_size(size: str | int) -> int:
    """Bytes in `96KiB`, `96 kB`, `1.5M` or `98304`. Every prefix is a power of 1,024.

    A small number with no unit is refused, since its writer probably means KiB.
    """
    number, unit = _quantity(str(size))
    if unit not in _BYTES:
        raise InputError(f"{size!r} is not a size: write it like 96KiB, 1.5MiB or 98304")
    if not unit and 0 < number < (_LEAST_TYPED_BYTES if isinstance(size, str) else 1024):
        raise InputError(
            f"the size {number:g} has no unit, and is only {number:g} bytes: "
            f"write {number:g}KiB, or {number:g}B if you do mean bytes"
        )
    return int(number * _BYTES[unit])


def parse_time_ms(time: str | float) -> float:
    """Milliseconds in `50ms`, `0.5s` or `15min`. Text needs a unit; a number is milliseconds."""
    number, unit = _quantity(time if isinstance(time, str) else f"{time:f}ms")
    if unit not in _MILLISECONDS:
        raise InputError(f"{time!r} is not a time: write it with a unit, like 50ms, 2s or 15min")
    return number * _MILLISECONDS[unit]


def format_size(size: int) -> str:
    if size < 1024:
        return f"{size} B"
    if size < 10_000 * 1024:
        return f"{size / 1024:,.1f} KiB"
    return f"{size / 2**20:,.1f} MiB"


def format_time(milliseconds: float) -> str:
    if milliseconds >= 60_000:
        minutes = milliseconds / 60_000
        return f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:.1f} h"
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:.3g} s"
    return f"{milliseconds:.3g} ms"


def format_count(count: float) -> str:
    """A count of MACs or instructions, to three figures."""
    for step, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= step * 0.9995:
            return f"{count / step:.3g} {prefix}"
    return f"{count:.0f}"
