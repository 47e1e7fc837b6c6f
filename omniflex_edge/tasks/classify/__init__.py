"""Choosing one class for a picture."""
