"""The report of `evaluate` on a detector."""
