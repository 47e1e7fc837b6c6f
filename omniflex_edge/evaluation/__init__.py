"""Scoring a bundle on pictures."""
