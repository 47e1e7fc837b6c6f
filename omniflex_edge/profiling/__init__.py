"""The timing protocols and their records."""
