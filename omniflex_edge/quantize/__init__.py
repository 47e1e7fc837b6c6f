"""Calibrating a float network on samples, and rounding its weights, for every integer back end."""
