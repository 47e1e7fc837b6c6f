"""A search's progress on disk, from which it goes on after an interruption."""

from pathlib import Path
from typing import Any

from omniflex_edge.models.weights import Weights
from omniflex_edge.search.results import Miss, Trial
from omniflex_edge.store import migrations
from omniflex_edge.support.documents import Document
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log


class SearchProgress(Document):
    KIND = "search journal"

    format_version: int = 2
    key: str
    trials: tuple[Trial, ...] = ()
    rejected: tuple[Miss, ...] = ()
    failures: tuple[str, ...] = ()
    rounds_done: int = 0
    left_out: bool = False
    """Whether a training was not started for lack of time."""
    spare: tuple[Trial, ...] = ()
    """Whole trainings of earlier searches in this folder, which need not be repeated."""

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return migrations.journal(fields)


class Journal:
    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._path = folder, folder / "journal.json"
        self.progress = SearchProgress(key=key)
        if not self._path.exists():
            return
        try:
            stored = SearchProgress.load(self._path)
        except InputError as error:
            raise InputError(f"{error}. Remove {folder}, or choose another --out") from None
        if stored.key == key and all(map(self._intact, stored.trials)):
            self.progress = stored
            log.info(f"Resuming the search in {folder}, after {len(stored.trials)} trainings.")
        else:
            whole = {t.key: t for t in (*stored.spare, *stored.trials) if not t.cut_short}
            self.progress = SearchProgress(key=key, spare=tuple(whole.values()))

    def update(self, **changes: object) -> None:
        self.progress = self.progress.model_copy(update=changes)
        self.progress.save(self._path)

    def add(self, trial: Trial, weights: Weights) -> None:
        weights.save(self._weights_path(trial))
        self.update(trials=(*self.progress.trials, trial))
        self.checkpoint_path(trial.key).unlink(missing_ok=True)

    def earlier(self, key: str) -> Trial | None:
        return next((t for t in self.progress.spare if t.key == key and self._intact(t)), None)

    def weights(self, trial: Trial) -> Weights:
        return Weights.load(self._weights_path(trial), trial.spec)

    def checkpoint_path(self, key: str) -> Path:
        # Another search's time limit may have shortened the epochs of the same training.
        return self._folder / f"checkpoint-{self.progress.key[:8]}-{key[:16]}.npz"

    def _weights_path(self, trial: Trial) -> Path:
        return self._folder / f"weights-{trial.weights_digest[:16]}.npz"

    def _intact(self, trial: Trial) -> bool:
        try:
            return self.weights(trial).digest == trial.weights_digest
        except InputError as error:
            log.warning(f"{error}; training it again.")
            return False
