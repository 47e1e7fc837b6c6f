"""`study` and `saliency`."""

import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from omniflex_edge.api.options import (
    DataOptions,
    PatchSizes,
    PathLike,
    check_choice,
    load_dataset,
    patch_sizes,
    several,
    whole_numbers,
)
from omniflex_edge.api.reading import check_backbone
from omniflex_edge.cortexm import targets
from omniflex_edge.datasets import NAMES, Dataset, pictures
from omniflex_edge.jobs import isolation
from omniflex_edge.jobs.executor import Executor
from omniflex_edge.models.spec import MODELS, Fusion, KeepBy
from omniflex_edge.reports.study import files
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.store.runs import RECORD_FILE, Run
from omniflex_edge.studies import grid, variants
from omniflex_edge.studies import saliency as maps
from omniflex_edge.studies.findings import (
    PAPER_SEEDS,
    PHASES,
    JobFailure,
    Phase,
    SaliencyReport,
    StudyReport,
)
from omniflex_edge.studies.ledger import Ledger
from omniflex_edge.studies.runner import Choices, Runner
from omniflex_edge.support.errors import CheckFailedError, InputError, OmniflexError
from omniflex_edge.support.files import locked, write_bytes, write_report
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths
from omniflex_edge.support.units import format_time

MAX_SEEDS = 100
MAX_SALIENCY_RUNS, MAX_SALIENCY_IMAGES = 8, 32
_PAGE_SECONDS = 300


class StudyFailedError(CheckFailedError):
    """Part of a study failed, and the rest was done. `report` holds the whole study."""

    def __init__(self, report: StudyReport, failures: Sequence[JobFailure]) -> None:
        heading = "the study is written, but for these, which the next call tries again:"
        super().__init__("\n".join([heading, *map(str, failures)]), report)
        if any(failure.phase == "data" for failure in failures):
            self.exit_status = InputError.exit_status


def study(
    dataset: PathLike | Iterable[PathLike] | None = None,
    *,
    model: str | Iterable[str] | None = None,
    seeds: str | int | Iterable[int] = PAPER_SEEDS,
    epochs: int | None = None,
    noise: bool = False,
    skip: Phase | Iterable[Phase] | None = None,
    redo: Phase | Iterable[Phase] | None = None,
    target: PathLike = "nrf52840",
    note: str | Iterable[str] | None = None,
    scheduler: str | None = None,
    jobs: int = 1,
    threads: int = 1,
    out: PathLike = "profiles/study",
    fusion: Fusion | Iterable[Fusion] | None = None,
    window: int | Iterable[int] | None = None,
    depth: int | Iterable[int] | None = None,
    matched: bool = False,
    patch: int | str | Iterable[PatchSizes] | None = None,
    keep: int | Iterable[int] | None = None,
    keep_by: KeepBy | Iterable[KeepBy] | None = None,
    stem: str | Iterable[str] | None = None,
    width: int | Iterable[int] | None = None,
    backbone: PathLike | Iterable[PathLike] | None = None,
    **options: Unpack[DataOptions],
) -> StudyReport:
    """Train datasets x models x seeds as the paper does, measure each run, and write the report.

    `dataset` is digits by default, and `"all"` stands for the paper's eight. Whatever `out`
    holds already is kept and not done again, but for the phases in `redo`. `noise` extends the
    noise study from digits to every dataset. `note` replaces the report's notes. `threads` is
    for each job, and 0 leaves it to TensorFlow.

    `fusion` and the options after it are as for `train`. Each combination of their values is a
    variant, by default of the hybrid, and is compared with the paper's hybrid.

    Raises `StudyFailedError` at the end if any part failed.
    """
    if unknown := sorted(options.keys() - DataOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    trunks = [None if name == "none" else str(name) for name in several(backbone)]
    values: dict[str, Any] = {"fusion": fusion, "window": window, "depth": depth}
    values |= {"matched": matched or None, "stem": stem, "width": width, "backbone": trunks}
    values |= {"patch": map(patch_sizes, several(patch)), "keep": keep, "keep_by": keep_by}
    varied = variants.combinations({name: several(value) for name, value in values.items()})
    usual = (["flexivit"] if matched else ["hybrid"]) if varied else list(MODELS)
    models, numbers, folder = several(model) or usual, _seeds(seeds), Path(out)
    for trunk in trunks:
        check_backbone(trunk)
    for name in models:
        check_choice("model", name, MODELS)
    choices = Choices(targets.load(Path(target)), noise, several(skip), several(redo))
    _check(choices, scheduler, jobs, threads, epochs)
    notes = [text for text in several(note) if text.strip()] if several(note) else None
    with Executor(scheduler, jobs, threads or None) as executor:
        sources = _sources(dataset)
        if not varied:
            _announce(_named(sources), models, len(numbers))
        loaded, missing = _load(sources, options)
        if varied:
            trainings = variants.plan(loaded, models, varied, numbers, epochs)
        else:
            trainings = grid.plan(loaded, models, numbers, epochs)
        with locked(folder):
            path, writer = folder / files.STATE_FILE, _Writer(folder)
            stored = StudyReport.load(path) if path.exists() else StudyReport()
            ledger = Ledger(stored, trainings, notes, writer.update)
            for failure in missing:
                ledger.fail(failure)
            Runner(ledger, executor, folder / "runs", choices).run(trainings)
            report = ledger.report()
            writer.update(report, whole=True)
    log.info(f"Wrote {folder / files.PAGE_FILE}, with CSV, JSON and PNG files beside it.")
    if ledger.failures:
        raise StudyFailedError(report, ledger.failures)
    return report


def saliency(
    runs: PathLike | Run | Bundle | Iterable[PathLike | Run | Bundle],
    images: PathLike | Iterable[PathLike],
    *,
    out: PathLike | None = None,
) -> SaliencyReport:
    """A saliency map of each picture file for each run, or for the float model of each bundle.

    Writes `saliency.png` and `saliency.json` to `out` if it is given.
    """
    sources, paths = several(runs, repeats=True), [Path(name) for name in several(images)]
    if not (1 <= len(sources) <= MAX_SALIENCY_RUNS and 1 <= len(paths) <= MAX_SALIENCY_IMAGES):
        raise InputError(
            f"give 1 to {MAX_SALIENCY_RUNS} runs and 1 to {MAX_SALIENCY_IMAGES} pictures, "
            f"not {len(sources)} and {len(paths)}"
        )
    columns = [_subjects(source, paths) for source in sources]
    subjects = [subject for row in zip(*columns, strict=True) for subject in row]
    report = SaliencyReport(rows=isolation.call("TensorFlow", maps.maps, subjects))
    report = without_paths(report, {name for each in subjects for name in (each.run, each.name)})
    if out is not None:
        write_report(Path(out), files.saliency(report))
    return report


class _Writer:
    """Writes the data at every change, and the page, which takes seconds, now and then."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._drawn = folder, time.monotonic()

    def update(self, report: StudyReport, whole: bool = False) -> None:
        written = files.data(report)
        if whole or time.monotonic() - self._drawn > _PAGE_SECONDS:
            written |= files.page(report)
            for name in files.outdated(report) - written.keys():
                (self._folder / name).unlink(missing_ok=True)
            self._drawn = time.monotonic()
        for name, content in written.items():
            write_bytes(self._folder / name, content)


def _check(
    choices: Choices, scheduler: str | None, jobs: int, threads: int, epochs: int | None
) -> None:
    for phase in (*choices.skip, *choices.redo):
        check_choice("phase", phase, PHASES)
    for phase in choices.skip:
        if phase in choices.redo or (phase == "noise" and choices.noise):
            raise InputError(f"{phase} is both asked for and skipped")
    if scheduler is not None and jobs != 1:
        raise InputError("--jobs is for this machine: with --scheduler, the cluster's size decides")
    if not 0 <= threads <= 1024:
        raise InputError(f"threads must be 1 to 1024, or 0 for all, but is {threads}")
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be at least 1, but is {epochs}")


def _seeds(seeds: str | int | Iterable[int]) -> list[int]:
    numbers = whole_numbers(seeds, "seeds", "0,1,2", digits=10)
    if not 1 <= len(numbers) <= MAX_SEEDS:
        raise InputError(f"give 1 to {MAX_SEEDS} seeds, not {len(numbers)}")
    return numbers


def _sources(dataset: PathLike | Iterable[PathLike] | None) -> list[PathLike]:
    named = several(dataset) or ["digits"]
    return several(name for given in named for name in (NAMES if given == "all" else [given]))


def _named(sources: list[PathLike]) -> list[str]:
    return [source for source in sources if isinstance(source, str) and source in NAMES]


def _announce(named: list[str], models: Sequence[str], seeds: int) -> None:
    if named:
        seconds = math.ceil(grid.published_seconds(named, models, seeds))
        log.info(
            f"Runs in the grid: {len(named) * len(models) * seeds}. With the paper's budgets, "
            f"its NVIDIA T4 trained them in {format_time(1000 * seconds)} (published)."
        )


def _load(sources: list[PathLike], options: DataOptions) -> tuple[list[Dataset], list[JobFailure]]:
    """All the data first, so that a fault shows now and not after hours.

    One of the paper's datasets that cannot be had does not keep the others from running.
    """
    named = _named(sources)
    loaded: dict[str, Dataset] = {}
    errors: dict[str, OmniflexError] = {}
    for source in sorted(sources, key=lambda source: source in named):
        try:
            found = load_dataset(source, options)
        except OmniflexError as error:
            if source not in named:
                raise
            errors[str(source)] = error
            continue
        if loaded.setdefault(found.name, found) is not found:
            raise InputError(f"two of the datasets are called {found.name}: rename one")
    if not loaded:
        raise next(iter(errors.values()))
    failures = [JobFailure(dataset=name, phase="data", error=str(e)) for name, e in errors.items()]
    return list(loaded.values()), failures


def _subjects(source: PathLike | Run | Bundle, paths: list[Path]) -> list[maps.SaliencySubject]:
    if not isinstance(source, Run | Bundle):
        path = Path(source)
        path = path.parent if path.name == RECORD_FILE else path
        source = Bundle.open(path) if (path / "manifest.json").exists() else Run.open(path)
    model = source.model()
    images = pictures.read_all(paths, model.classifier.preprocessing) / np.float32(255)
    return [
        maps.SaliencySubject(str(source.path), model, str(path), image)
        for path, image in zip(paths, images, strict=True)
    ]
