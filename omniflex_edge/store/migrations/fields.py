"""Older files that differ from today's only in a few fields."""

from typing import Any

import numpy as np

_FORMER_DEFAULTS: dict[tuple[str, float], float] = {
    ("apollo510", 250): 96,
    ("nrf5340", 128): 64,
    ("rp2040", 133): 125,
    ("stm32h743", 480): 400,
    ("stm32n657", 800): 600,
}
"""The clocks that budgets without `max_mhz` took by default, and what each part starts at."""


def baseline_row(fields: dict[str, Any]) -> dict[str, Any]:
    """Budgets have always had version 1, so a row's age shows in the fields that it lacks."""
    starts_at = None
    if fields.get("max_mhz") is None and isinstance(mhz := fields.get("mhz"), int | float):
        starts_at = _FORMER_DEFAULTS.get((str(fields.get("target")), round(mhz, 0)))
    return fields | {"corrected_mhz": starts_at, "same_latency_model": "cycles" in fields}


def fingerprints(arrays: dict[str, Any], version: int, row: np.dtype) -> dict[str, Any]:
    """Version 1 kept no perceptual hashes."""
    return arrays | {"hashed": np.empty(0, row)} if version == 1 else arrays


def journal(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1's trainings followed another recipe, so none can stand beside today's."""
    return {"key": ""}
