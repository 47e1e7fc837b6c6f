"""`fit`."""

import hashlib
import math
import os
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import Unpack

from omniflex_edge import __version__, datasets
from omniflex_edge.api.options import DataOptions, PathLike, check_choice, load_dataset, several
from omniflex_edge.ccode.text import check_prefix
from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.exporters.job import ExportOptions
from omniflex_edge.exporters.pipeline import export_bundle
from omniflex_edge.jobs.executor import Executor
from omniflex_edge.reports.fit import files as report_files
from omniflex_edge.reports.fit.tables import shortfall
from omniflex_edge.runtimes.c import CSession
from omniflex_edge.search import rounds, space
from omniflex_edge.search.board import Board
from omniflex_edge.search.clock import Clock
from omniflex_edge.search.halving import Search, Settings
from omniflex_edge.search.journal import Journal
from omniflex_edge.search.results import FitReport, Trial, Winner
from omniflex_edge.store.bundle import MANIFEST_FILE, staging
from omniflex_edge.store.manifest import FORMATS, Format
from omniflex_edge.store.runs import DatasetInfo, versions
from omniflex_edge.store.scores import Scores
from omniflex_edge.support.errors import CheckFailedError, InputError
from omniflex_edge.support.files import locked, write_bytes
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import parse_size, parse_time_ms
from omniflex_edge.training.options import TrainOptions, choose_recipe

MAX_CANDIDATES = 128
MAX_EFFORT = 1000
_DEFAULT_WORKERS = 4  # each holds TensorFlow and a copy of the data


class NothingFitsError(CheckFailedError):
    """No model is within the limits. `report.closest` is the one that comes nearest."""

    def __init__(self, report: FitReport) -> None:
        super().__init__(shortfall(report))
        self.report = report


def fit(
    dataset: PathLike,
    *,
    target: PathLike,
    max_latency: str | float | None = None,
    max_ram: str | int | None = None,
    max_flash: str | int | None = None,
    clock: float | None = None,
    time: str = "15min",
    effort: float = 1.0,
    candidates: int = 16,
    mirror: bool | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    format: str | Iterable[str] = "c",
    name: str = "model",
    cc: str | None = None,
    out: PathLike | None = None,
    **options: Unpack[DataOptions],
) -> FitReport:
    """Search for the most accurate model whose C export fits `target` and the limits.

    Leaves its bundle in `out/best`, and the reports in `out`. `effort` scales the training, and
    `time` cuts it short if need be. An interrupted search goes on where it stopped. Raises
    `NothingFitsError` if no model is within the limits.
    """
    started, seconds = monotonic(), parse_time_ms(str(time)) / 1000
    _check(seconds, effort, candidates, options)
    formats = _other_formats(several(format))
    settings = Settings(seed=seed, effort=effort, mirror=mirror, name=check_prefix(name))
    limits = gates.Gates(
        max_ram=None if max_ram is None else parse_size(max_ram),
        max_flash=None if max_flash is None else parse_size(max_flash),
        max_latency_ms=None if max_latency is None else parse_time_ms(max_latency),
    )
    board = Board(targets.load(Path(target)), BudgetOptions(mhz=clock), limits, cc)
    board.check_tools()
    with _executor(jobs, scheduler) as executor:
        data = datasets.with_validation(load_dataset(dataset, options))
        choose_recipe(data, TrainOptions(seed=seed, recipe="tuned"))
        folder = (
            Path("export", f"fit-{data.name}-{board.target.name}") if out is None else Path(out)
        )
        if folder.is_file():
            raise InputError(f"{folder} is a file, and --out names a folder")
        found = space.explore(data.input_shape, len(data.class_names), board, candidates, effort)
        log.info(
            f"Costed {found.costed:,} shapes: {found.pruned:,} are over the limits, "
            f"and {len(found.candidates)} go on to training."
        )
        identity = (__version__, data.digest, board, settings, found.candidates, seconds)
        report = FitReport(
            key=hashlib.sha256(repr(identity).encode()).hexdigest(),
            dataset=DatasetInfo.of(data),
            target=board.target,
            limits=board.limits,
            closest=found.closest,
            shapes_costed=found.costed,
            shapes_pruned=found.pruned,
            time_limit_seconds=seconds,
            seconds=0,
            versions=versions("tensorflow", "keras", "numpy", "ziglang"),
        )
        with locked(folder):
            if found.candidates:
                with staging(folder / "best"):
                    pass  # What would refuse the bundle should do so before the training.
                journal = Journal(folder / "trials", report.key)
                timer = Clock(seconds, started, len(data.test))
                search = Search(data, board, settings, journal, timer)
                search.train(found.candidates, executor)
                executor.close()
                report = _conclude(report, search, folder)
            report = report.model_copy(update={"seconds": monotonic() - started})
            _write(report, folder)
            if report.winner and formats:
                weights = journal.weights(report.winner.trial)
                export_bundle(weights, data, formats, ExportOptions(name=name), folder / "best")
    if report.winner is None:
        if (folder / "best" / MANIFEST_FILE).exists():
            log.warning(f"Warning: {folder / 'best'} is from an earlier search, with other limits.")
        raise NothingFitsError(report)
    return report


def _check(seconds: float, effort: float, candidates: int, options: DataOptions) -> None:
    if unknown := sorted(options.keys() - DataOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    if seconds <= 0:
        raise InputError("--time must be more than zero")
    if not 0 < effort <= MAX_EFFORT:
        raise InputError(f"--effort must be above 0 and at most {MAX_EFFORT}, but is {effort:g}")
    if not 1 <= candidates <= MAX_CANDIDATES:
        raise InputError(f"--candidates must be 1 to {MAX_CANDIDATES}, but is {candidates}")


def _other_formats(names: list[str]) -> list[Format]:
    for name in names:
        check_choice("format", name, (*FORMATS, "all"))
    wanted = {*names, *(("savedmodel", "onnx", "tflite") if "all" in names else ())}
    return [format for format in FORMATS if format in wanted - {"c"}]


def _executor(jobs: int | None, scheduler: str | None) -> Executor:
    if scheduler is not None:
        return Executor(scheduler)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = min(cores, _DEFAULT_WORKERS) if jobs is None else jobs
    return Executor(workers=workers, threads=math.ceil(cores / max(workers, 1)))


def _conclude(report: FitReport, search: Search, folder: Path) -> FitReport:
    """The report with the search's results, and the winner exported."""
    best = next(search.confirmed(rounds.ranked(search.journal.progress.trials)), None)
    progress = search.journal.progress
    rejected = {miss.spec: miss for miss in progress.rejected}
    closest = min(rejected.values(), key=lambda miss: search.board.load(miss.cost), default=None)
    fitting = [trial for trial in progress.trials if trial.spec not in rejected]
    return report.model_copy(
        update={
            "winner": best and _winner(best, search, folder / "best"),
            "closest": None if best else closest,
            "attention": rounds.compare_attention(fitting),
            "trials": tuple(rounds.ranked(progress.trials)),
            "rejected": progress.rejected,
            "failures": progress.failures,
            "cut_short": progress.left_out or any(trial.cut_short for trial in progress.trials),
        }
    )


def _winner(trial: Trial, search: Search, out: Path) -> Winner:
    data = search.data
    # The winner was chosen by its int8 accuracy, so straying from the float model only warns.
    settings = ExportOptions(name=search.settings.name, min_agreement=0)
    bundle = export_bundle(search.journal.weights(trial), data, ["c"], settings, out)
    library = bundle.artifact_path("c")
    log.info(f"Scoring the C library on {len(data.test):,} test images.")
    predicted = CSession(library).logits(data.test.pixels()).argmax(1)
    return Winner(
        bundle=str(out),
        trial=trial,
        budget=search.board.emulate(library, bundle.samples()[:1]),
        test=Scores.of(data.test.labels, predicted, data.class_names),
    )


def _write(report: FitReport, folder: Path) -> None:
    files = report_files(report)
    for name, content in files.items():
        write_bytes(folder / name, content)
    log.info(f"Wrote {', '.join(files)} in {folder}.")
