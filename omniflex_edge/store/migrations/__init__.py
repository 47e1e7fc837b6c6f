"""The only code that knows what earlier releases stored. It runs when such a file is opened."""

from omniflex_edge.store.migrations.bundle import manifest, network
from omniflex_edge.store.migrations.fields import baseline_row, fingerprints, journal
from omniflex_edge.store.migrations.library import library_info, program
from omniflex_edge.store.migrations.splits import earlier_splits, recovered

__all__ = [
    "baseline_row",
    "earlier_splits",
    "fingerprints",
    "journal",
    "library_info",
    "manifest",
    "network",
    "program",
    "recovered",
]
