"""A search's journal of version 1."""

from typing import Any


def journal(fields: dict[str, Any]) -> dict[str, Any]:
    """Its trainings followed another recipe, so none can stand beside today's."""
    return {"key": ""}
