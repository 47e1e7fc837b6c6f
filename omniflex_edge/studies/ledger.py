"""A study's state while it runs. Every change is handed on at once, to be written."""

from collections.abc import Callable, Sequence

from omniflex_edge.store.runs import Run
from omniflex_edge.studies import summary
from omniflex_edge.studies.findings import Conditions, Entry, JobFailure, StudyReport, Variant
from omniflex_edge.studies.grid import Training
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths


class Ledger:
    """Each dataset is shown with the data and budget that were last asked for.

    Runs with others are set aside with their measurements, and return when they are asked for.
    """

    def __init__(
        self,
        stored: StudyReport,
        grid: Sequence[Training],
        notes: Sequence[str] | None,
        on_change: Callable[[StudyReport], None],
    ) -> None:
        self._on_change = on_change
        self._notes = stored.notes if notes is None else tuple(notes)
        current = (*stored.runs, *stored.variant_runs)
        self._shown = {run.dataset.name: _setting(run) for run in current}
        asked = {t.dataset.name: (t.dataset.kind, t.dataset.digest, _epochs(t)) for t in grid}
        for name in asked.keys() & self._shown.keys():
            if asked[name] != self._shown[name]:
                log.warning(
                    f"The study holds runs on {name} with other data or epochs. They are set "
                    "aside, and return when they are asked for again."
                )
        self._shown |= asked
        self._entries = {run.run: run for run in (*stored.set_aside, *current)}
        cells = {(t.dataset.name, t.model_name, t.recipe.seed) for t in grid}
        self._earlier = [
            failure
            for failure in stored.failures
            if (failure.dataset, failure.variant or failure.model, failure.seed) not in cells
            and failure.phase != "data"
        ]
        self.failures: list[JobFailure] = []
        """Those of this call."""

    def report(self) -> StudyReport:
        entries = self._entries.values()
        shown = {e.run: e for e in entries if self._shown.get(e.dataset.name) == _setting(e)}
        state = StudyReport(
            runs=tuple(entry for entry in shown.values() if not entry.variant),
            variant_runs=tuple(entry for entry in shown.values() if entry.variant),
            set_aside=tuple(entry for entry in entries if entry.run not in shown),
            failures=(*self._earlier, *self.failures),
            notes=self._notes,
        )
        return summary.completed(state)

    def entry(self, training: Training) -> Entry:
        return self._entries[training.folder]

    def add(self, run: Run, conditions: Conditions | None, variant: Variant | None) -> None:
        """Enter a finished run. What was measured on these very weights stays."""
        record, known = run.record, self._entries.get(run.path.name)
        if known and known.weights_digest == record.weights_digest:
            return
        new = Entry(
            dataset=record.dataset,
            model=record.spec.model,
            seed=record.recipe.seed,
            epochs=record.recipe.epochs,
            run=run.path.name,
            weights_digest=record.weights_digest,
            accuracy=record.accuracy,
            f1=record.test.f1,
            parameters=record.parameters,
            train_seconds=record.train_seconds,
            device=record.device,
            trained=conditions,
            variant=variant,
            patch_accuracy=record.patch_accuracy or None,
        )
        # Another release's recipe may have filled the same cell under another name.
        kept = (entry for entry in self._entries.values() if _cell(entry) != _cell(new))
        self._entries = {entry.run: entry for entry in (*kept, new)}
        self._on_change(self.report())

    def set(self, training: Training, phase: str, result: object) -> None:
        self._entries[training.folder] = self.entry(training).model_copy(update={phase: result})
        self._on_change(self.report())

    def fail(self, failure: JobFailure) -> None:
        log.warning(f"Failed: {failure}")
        self.failures.append(without_paths(failure))
        self._on_change(self.report())


def _setting(entry: Entry) -> tuple[str, str, int]:
    epochs = entry.variant.grid_epochs if entry.variant else entry.epochs
    return entry.dataset.kind, entry.dataset.digest, epochs


def _epochs(training: Training) -> int:
    return training.variant.grid_epochs if training.variant else training.recipe.epochs


def _cell(entry: Entry) -> tuple[object, ...]:
    return entry.dataset.name, _setting(entry), entry.name, entry.seed
