"""`doctor`."""

from omniflex_edge.runtimes.installation import Diagnosis, diagnose


def doctor() -> Diagnosis:
    """Try each library, GPU, compiler and emulator, and name the remedy for any that fails."""
    return diagnose()
