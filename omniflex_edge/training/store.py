"""Where a run is kept, and how it is written. Nothing here imports TensorFlow until it must."""

import tempfile
from pathlib import Path

from omniflex_edge.models.weights import Weights
from omniflex_edge.store import runs
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.runs import Run, RunRecord
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import write_bytes
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.classify.task import with_softmax

CHECKPOINT_FILE = "checkpoint.npz"


def finished(path: Path, key: str, warn: bool = False) -> Run | None:
    """The run at `path`, if it is whole and has this key."""
    if not (path / runs.RECORD_FILE).exists():
        return None
    try:
        run = Run.open(path)
    except InputError as error:
        if warn:
            log.warning(f"{error}; training again.")
        return None
    return run if run.record.key == key else None


def keras_file(weights: Weights) -> bytes:
    """The content of a run's `model.keras`."""
    from omniflex_edge.backends.tensorflow import stock

    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as folder:
        path = Path(folder) / runs.KERAS_FILE
        served = weights.network if weights.spec.cells else with_softmax(weights.network)
        stock.from_network(served, weights.spec.model).save(path)
        return path.read_bytes()


def save(
    path: Path, record: RunRecord, weights: Weights, keras: bytes, fingerprints: Fingerprints
) -> Run:
    """The record goes last, as it marks the run as finished."""
    write_bytes(path / runs.KERAS_FILE, keras)
    weights.save(path / runs.WEIGHTS_FILE)
    fingerprints.save(path)
    record.save(path / runs.RECORD_FILE)
    (path / CHECKPOINT_FILE).unlink(missing_ok=True)
    return Run(path, record, weights)
