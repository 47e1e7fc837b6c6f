"""Doing whatever a study still lacks: first its trainings, then each kind of measurement."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omniflex_edge import __version__
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.jobs.executor import Executor, Job
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.runs import Run
from omniflex_edge.studies import deployment, noise, saliency, timing
from omniflex_edge.studies.findings import PHASES, Conditions, JobFailure, Latency, Phase, Step
from omniflex_edge.studies.grid import Training
from omniflex_edge.studies.ledger import Ledger
from omniflex_edge.studies.pace import TrainingProgress, counted
from omniflex_edge.support.files import locked
from omniflex_edge.support.progress import bar, log
from omniflex_edge.training import store


@dataclass(frozen=True)
class Choices:
    target: Target
    noise: bool = False
    """Whether every dataset gets the noise study. Digits always does."""
    skip: Sequence[Phase] = ()
    redo: Sequence[Phase] = ()


class Runner:
    def __init__(self, ledger: Ledger, executor: Executor, folder: Path, choices: Choices) -> None:
        """`folder` holds the runs."""
        self._ledger, self._executor = ledger, executor
        self._folder, self._choices = folder, choices
        self._runs: dict[Training, Run] = {}

    def run(self, grid: Sequence[Training]) -> None:
        self._train(grid, "training")
        trained = [cell for cell in grid if cell in self._runs]
        for phase in PHASES:
            cells = [cell for cell in trained if self._lacks(cell, phase, trained)]
            if phase == "noise":
                self._train([c.for_noise for c in cells if c.for_noise is not c], phase)
                cells = [cell for cell in cells if cell.for_noise in self._runs]
            if cells:
                self._measure(cells, phase)

    def _train(self, cells: Sequence[Training], phase: Step) -> None:
        def keep(cell: Training, run: Run | None, conditions: Conditions | None = None) -> bool:
            if run:
                self._runs[cell] = run
                if phase == "training":
                    self._ledger.add(run, conditions, cell.variant)
            return run is not None

        waiting = [c for c in cells if not keep(c, store.finished(self._folder / c.folder, c.key))]
        if len(waiting) < len(cells):
            purpose = " for the noise study" * (phase == "noise")
            log.info(f"Keeping {counted(len(cells) - len(waiting), 'finished run')}{purpose}.")
        if not waiting:
            return
        locks: dict[Training, ExitStack] = {}

        def jobs() -> Iterator[Job[timing.TrainedRun]]:
            for cell in waiting:
                path, lock = self._folder / cell.folder, stack.enter_context(ExitStack())
                lock.enter_context(locked(path))
                # `train` may have finished it meanwhile.
                if keep(cell, store.finished(path, cell.key, warn=True)):
                    lock.close()
                    progress.end(cell, "finished elsewhere")
                    continue
                locks[cell] = lock
                yield self._training_job(cell, progress)

        with ExitStack() as stack:
            progress = TrainingProgress(waiting, stack)
            for outcome in self._executor.run(jobs()):
                cell, done = outcome.job.tag, outcome.value
                if done is None:
                    self._fail(cell, phase, outcome.error)
                    progress.end(cell, "failed")
                else:
                    path = self._folder / cell.folder
                    fingerprints = Fingerprints.of(cell.dataset)
                    run = store.save(path, done.record, done.weights, done.keras, fingerprints)
                    keep(cell, run, done.conditions and _shared(done.conditions, outcome.alone))
                    progress.end(cell, f"accuracy {done.record.accuracy:.2f}%")
                locks.pop(cell).close()

    def _training_job(self, cell: Training, progress: TrainingProgress) -> Job[timing.TrainedRun]:
        path = self._folder / cell.folder / store.CHECKPOINT_FILE
        resume = Checkpoint.load(path)
        progress.start(cell, len(resume.history) if resume else 0)

        def on_epoch(checkpoint: Checkpoint) -> None:
            checkpoint.save(path)
            progress.epoch(cell, len(checkpoint.history))

        arguments = cell.spec, cell.recipe, cell.dataset, cell.start() if cell.start else None
        return Job(cell.name, timing.train, arguments, resume, on_epoch, tag=cell)

    def _lacks(self, cell: Training, phase: Phase, cells: Sequence[Training]) -> bool:
        choices, entry = self._choices, self._ledger.entry(cell)
        # A variant is only scored and costed, and one seed shows its cost.
        if phase in choices.skip or (cell.variant and phase != "int8"):
            return False
        if phase == "noise" and not (choices.noise or entry.noise):
            return cell.dataset.setup is not None and cell.dataset.name == "digits"
        if phase == "saliency" or cell.variant:
            alike = (c for c in cells if c.dataset is cell.dataset and c.spec == cell.spec)
            if cell.recipe.seed != min(c.recipe.seed for c in alike):
                return False
        if phase == "int8" and entry.int8:
            made = {(export.cost.target, export.version) for export in entry.int8}
            if made != {(choices.target.name, __version__)}:
                return True
        return phase in choices.redo or getattr(entry, phase) is None

    def _measure(self, cells: Sequence[Training], phase: Phase) -> None:
        log.info(f"Measuring {phase} for {counted(len(cells), 'run')}.")
        jobs = (Job(f"{cell.name} ({phase})", *self._call(cell, phase), tag=cell) for cell in cells)
        busy = 0
        with bar(phase, len(cells), "run") as progress:
            for outcome in self._executor.run(jobs, alone=phase == "latency"):
                if outcome.error is None:
                    self._ledger.set(outcome.job.tag, phase, outcome.value)
                else:
                    self._fail(outcome.job.tag, phase, outcome.error)
                busy += isinstance(outcome.value, Latency) and not outcome.value.conditions.alone
                progress.update()
        if busy:
            log.warning(
                f"Other work shared the machine during {busy} of the timings, so they are not "
                "averaged. Take them again with --redo latency."
            )

    def _call(self, cell: Training, phase: Phase) -> tuple[Any, tuple[object, ...]]:
        weights, dataset = self._runs[cell].weights, cell.dataset
        match phase:
            case "latency":
                return timing.latency, (weights, dataset)
            case "int8":
                return deployment.measure, (weights, dataset, self._choices.target)
            case "saliency":
                names, first = dataset.class_names, dataset.test[:1]
                name = f"first test image: {names[first.labels[0]]}"
                subject = saliency.SaliencySubject(
                    cell.folder, self._runs[cell].model(), name, first.floats()[0]
                )
                return saliency.measure, (subject,)
            case "noise":
                weights, recipe = self._runs[cell.for_noise].weights, cell.for_noise.recipe
                return noise.measure, (weights, dataset, recipe.seed, recipe.epochs)

    def _fail(self, cell: Training, phase: Step, error: str | None) -> None:
        failure = JobFailure(
            dataset=cell.dataset.name,
            model=cell.spec.model,
            variant=cell.variant.name if cell.variant else None,
            seed=cell.recipe.seed,
            phase=phase,
            error=str(error),
        )
        self._ledger.fail(failure)


def _shared(conditions: Conditions, alone: bool) -> Conditions:
    return conditions.model_copy(update={"alone": conditions.alone and alone})
