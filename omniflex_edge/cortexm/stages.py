"""The C library's stages. Each call of a `stage_` function begins one, and ends the last."""

import re

UNSTAGED = "model"
"""The one stage of code that has no such functions."""


def stage_of(function: str) -> str | None:
    """The stage that a function begins: `stem` for `stage_stem` and `stage_stem_tokens` alike."""
    match = re.match(r"stage_([A-Za-z0-9]+)", function)
    return match[1] if match else None
