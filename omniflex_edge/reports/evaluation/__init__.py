"""The reports of `evaluate` and `predict`."""
