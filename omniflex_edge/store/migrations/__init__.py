"""The only code that knows what earlier releases stored. It runs when such a file is opened."""

from omniflex_edge.store.migrations.bundle import manifest, network
from omniflex_edge.store.migrations.library import library_info, program
from omniflex_edge.store.migrations.search import journal

__all__ = ["journal", "library_info", "manifest", "network", "program"]
