"""`fit`."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Unpack, get_args

from omniflex_edge import __version__, datasets
from omniflex_edge.api.export import kept_name
from omniflex_edge.api.options import (
    DataOptions,
    PathLike,
    check_choice,
    find_boxes,
    given_size,
    load_dataset,
    several,
    small_boxes,
)
from omniflex_edge.api.reading import check_backbone
from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.backends.c.text import check_prefix
from omniflex_edge.cortexm import gates, targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.emulation import camera
from omniflex_edge.datasets import Dataset, Preprocessing
from omniflex_edge.evaluation import detection, scoring
from omniflex_edge.evaluation.detection import DetectionEvaluation
from omniflex_edge.evaluation.results import Evaluation
from omniflex_edge.exporters.job import ExportOptions, Provenance
from omniflex_edge.exporters.pipeline import export_bundle
from omniflex_edge.jobs.executor import Executor
from omniflex_edge.reports.detection.page import DetectionView
from omniflex_edge.reports.evaluation.page import EvaluationView
from omniflex_edge.reports.fit import files as report_files
from omniflex_edge.reports.fit.tables import shortfall
from omniflex_edge.search import detectors, pretrained, ranking, rounds, space, spending, taught
from omniflex_edge.search.board import Board, footprint
from omniflex_edge.search.clock import Clock
from omniflex_edge.search.halving import Search, Settings
from omniflex_edge.search.journal import Journal
from omniflex_edge.search.results import FitReport, Trial, Winner
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle, previous_manifest, staging
from omniflex_edge.store.formats import FORMATS, PACKAGES, Format, Package
from omniflex_edge.store.runs import DatasetInfo, versions
from omniflex_edge.support.errors import CheckFailedError, InputError, PoorModelError
from omniflex_edge.support.files import locked, write_report
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths
from omniflex_edge.support.units import parse_size, parse_time_ms
from omniflex_edge.teaching.tutor import Source
from omniflex_edge.training import sizing
from omniflex_edge.training.options import TrainOptions, choose_recipe, tuned_dropout

MAX_CANDIDATES = 128
MAX_EFFORT = 1000
_CANDIDATES, _CROSS_VALIDATED = 16, 8
_DEFAULT_WORKERS = 4  # each holds TensorFlow and a copy of the data


class NothingFitsError(CheckFailedError):
    """No model is within the limits. `report.closest` is the one that comes nearest."""

    report: FitReport


def fit(
    dataset: PathLike,
    *,
    target: PathLike,
    max_latency: str | float | None = None,
    max_ram: str | int | None = None,
    max_flash: str | int | None = None,
    clock: float | None = None,
    frame: str | None = None,
    time: str | None = None,
    effort: float = 1.0,
    candidates: int | None = None,
    backbone: PathLike | None = None,
    unlabelled: PathLike | None = None,
    teacher: PathLike | None = None,
    mirror: bool | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    format: str | Iterable[str] = "c",
    package: Package | Iterable[Package] | None = None,
    name: str | None = None,
    sample_pictures: bool = False,
    allow_poor: bool = False,
    optimize: Optimize | None = None,
    cc: str | None = None,
    out: PathLike | None = None,
    **options: Unpack[DataOptions],
) -> FitReport:
    """Search for the most accurate model whose C export fits `target` and the limits.

    A dataset with boxes gives a detector, whose input size is searched too.
    With `unlabelled` pictures, a classifier learns from a `teacher` too, if that is the better.
    Leaves its bundle in `out/best`, and the reports in `out`. `effort` scales the training, and
    `time` cuts it short if need be. An interrupted search goes on where it stopped. With `frame`,
    such as "320x240:rgb565-le", the limits hold from the camera's frame to the answer. Raises
    `NothingFitsError` if no model is within them, and `PoorModelError` as `export` does.
    """
    time = ("15min" if unlabelled is None else "24min") if time is None else time
    started, seconds = monotonic(), parse_time_ms(str(time)) / 1000
    _check(seconds, effort, candidates, options)
    formats, packages = _other_formats(several(format)), tuple(several(package))
    for kind in packages:
        check_choice("package", kind, PACKAGES)
    check_choice("optimization", optimize or "balanced", get_args(Optimize))
    check_prefix("model" if name is None else name)
    limits = gates.Gates(
        max_ram=None if max_ram is None else parse_size(max_ram),
        max_flash=None if max_flash is None else parse_size(max_flash),
        max_latency_ms=None if max_latency is None else parse_time_ms(max_latency),
    )
    kind_of_frame = None if frame is None else camera.Frame.parse(frame)
    board = Board(targets.load(Path(target)), BudgetOptions(mhz=clock), limits, cc, kind_of_frame)
    board.check_tools()
    source = Source.of(unlabelled, teacher)
    with (
        _executor(jobs, scheduler) as executor,
        nullcontext(executor) if scheduler or jobs == 1 else _executor(1, None) as solo,
        ExitStack() as stack,
    ):
        boxed = find_boxes(dataset, options)
        data = small_boxes(boxed, options) if boxed else load_dataset(dataset, options)
        data = datasets.with_validation(data)
        choose_recipe(data, TrainOptions(seed=seed, recipe="tuned"))
        folder = (
            Path("export", f"fit-{data.name}-{board.target.name}") if out is None else Path(out)
        )
        if folder.is_file():
            raise InputError(f"{folder} is a file, and --out names a folder")
        name = name or kept_name(previous_manifest(folder / "best"))
        settings = Settings(seed=seed, effort=effort, mirror=mirror, name=name, optimize=optimize)
        exporting = ExportOptions(name=name, sample_pictures=sample_pictures, allow_poor=allow_poor)
        tutor = stack.enter_context(source.tutor(data, executor)) if source else None
        candidates = candidates or (taught.CANDIDATES if tutor else None)
        check_backbone(choice := None if backbone is None else str(backbone))
        if boxed:
            size = given_size(options)
            sizes = [size] if size else list(sizing.sizes(data, boxed.usual_size))
            explore = partial(
                detectors.explore, data, sizes, candidates or detectors.CANDIDATES, effort, choice
            )
            found, cache = explore(board)
            if kind_of_frame and found.candidates:
                # The largest input's converter costs the most.
                largest = max(spec.input_shape for spec in found.candidates)
                board = board.converting(Preprocessing.for_shape(largest), optimize)
                found, cache = explore(board)
        else:
            board = board.converting(data.preprocessing, optimize)
            found, cache = _candidates(data, board, candidates, effort, choice)
        for note in cache.notes:
            log.warning(note)
        log.info(
            f"Costed {found.costed:,} shapes: {found.pruned:,} are over the limits, "
            f"and {len(found.candidates)} go on to training."
        )
        starts = [source.digest() for source in cache.sources.values()]
        identity = (__version__, data.digest, board, settings, found.candidates, starts, seconds)
        report = FitReport(
            key=hashlib.sha256(
                (repr(identity) + (tutor.digest if tutor else "")).encode()
            ).hexdigest(),
            dataset=DatasetInfo.of(data),
            target=board.target,
            limits=board.limits,
            closest=found.closest,
            shapes_costed=found.costed,
            shapes_pruned=found.pruned,
            cross_validated=rounds.cross_validates(data),
            notes=(*cache.notes, *(boxed.faults if boxed else ())),
            time_limit_seconds=seconds,
            seconds=0,
            versions=versions("tensorflow", "keras", "numpy", "ziglang"),
        )
        with locked(folder):
            view, review, poor = None, None, None
            if found.candidates:
                with staging(folder / "best"):
                    pass  # What would refuse the bundle should do so before the training.
                journal = Journal(folder / "trials", report.key)
                timer = Clock(seconds, started, len(data.test))
                parts = data, board, settings, journal, timer, cache
                search = detectors.DetectorSearch(*parts, boxed) if boxed else Search(*parts)
                if tutor:
                    before = monotonic()
                    tutor.look()
                    timer.teacher_took(monotonic() - before)
                    search = taught.TaughtSearch(
                        *parts, tutor, found.candidates[0], bool(scheduler)
                    )
                search.train(found.candidates, executor, solo)
                executor.close()
                solo.close()
                best = next(search.confirmed(ranking.ranked(journal.progress.trials)), None)
                report = _conclude(report, search, best)
                if best:
                    exporting = dataclasses.replace(exporting, optimize=search.optimization(best))
                    try:
                        as_c = dataclasses.replace(exporting, packages=packages)
                        bundle = _export(best, search, ["c"], as_c, folder)
                    except PoorModelError as error:
                        bundle, poor = error.report, str(error)
                    report, view = _with_winner(report, best, bundle, search, str(dataset))
                    if isinstance(search, taught.TaughtSearch) and isinstance(view, EvaluationView):
                        review = search.review(best, [row.unseen for row in view.evaluation.rows])
                        report = report.model_copy(update={"teacher": review.report})
            report = report.model_copy(update={"seconds": monotonic() - started})
            shown = without_paths(report, [folder / "best-poor", folder / "best"])
            write_report(folder, report_files(shown, view, review))
            if report.winner and formats and not poor:
                try:
                    _export(report.winner.trial, search, formats, exporting, folder)
                except PoorModelError as error:
                    poor = str(error)
    if poor:
        raise PoorModelError(poor, report)
    if report.winner is None:
        if (folder / "best" / MANIFEST_FILE).exists():
            log.warning(f"Warning: {folder / 'best'} is from an earlier search, with other limits.")
        raise NothingFitsError(shortfall(report), report)
    return report


def _check(seconds: float, effort: float, candidates: int | None, options: DataOptions) -> None:
    if unknown := sorted(options.keys() - DataOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    if seconds <= 0:
        raise InputError("--time must be more than zero")
    if not 0 < effort <= MAX_EFFORT:
        raise InputError(f"--effort must be above 0 and at most {MAX_EFFORT}, but is {effort:g}")
    if candidates is not None and not 1 <= candidates <= MAX_CANDIDATES:
        raise InputError(f"--candidates must be 1 to {MAX_CANDIDATES}, but is {candidates}")


def _other_formats(names: list[str]) -> list[Format]:
    for name in names:
        check_choice("format", name, (*FORMATS, "all"))
    wanted = [
        name for name in FORMATS if name in names or ("all" in names and FORMATS[name].in_all)
    ]
    return [name for name in wanted if name != "c"]


def _executor(jobs: int | None, scheduler: str | None) -> Executor:
    if scheduler is not None:
        return Executor(scheduler)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = min(cores, _DEFAULT_WORKERS) if jobs is None else jobs
    return Executor(workers=workers, threads=math.ceil(cores / max(workers, 1)))


def _candidates(
    data: Dataset, board: Board, count: int | None, effort: float, backbone: str | None
) -> tuple[space.Space, pretrained.BackboneCache]:
    """Backbones first. Unless the user named one, a quarter of the places or more go to stems."""
    dropout = tuned_dropout(data)
    count = count or (_CROSS_VALIDATED if rounds.cross_validates(data) else _CANDIDATES)
    cache = pretrained.collect(backbone, data, board, dropout)
    cuts = cache.candidates[: count if backbone else count - count // 4]
    stems = 0 if backbone and cuts else count - len(cuts)
    found = space.explore(data.input_shape, len(data.class_names), board, stems, effort, dropout)
    return dataclasses.replace(
        found,
        candidates=(*cuts, *found.candidates),
        costed=found.costed + cache.costed,
        pruned=found.pruned + cache.pruned,
    ), cache


def _conclude(report: FitReport, search: Search, best: Trial | None) -> FitReport:
    progress = search.journal.progress
    rejected = {miss.spec: miss for miss in progress.rejected}
    closest = min(rejected.values(), key=lambda miss: search.board.load(miss.cost), default=None)
    fitting = [trial for trial in progress.trials if trial.spec not in rejected]
    return report.model_copy(
        update={
            "closest": None if best else closest,
            "attention": ranking.compare_attention(fitting),
            "trials": tuple(ranking.ranked(progress.trials)),
            "rejected": progress.rejected,
            "failures": progress.failures,
            "cut_short": progress.left_out or any(trial.cut_short for trial in progress.trials),
        }
    )


def _export(
    trial: Trial, search: Search, formats: list[Format], options: ExportOptions, folder: Path
) -> Bundle:
    data, model = search.data_for(trial.spec), search.model(trial)
    provenance = Provenance(search.learnt(trial))
    return export_bundle(model, data, formats, options, folder / "best", provenance)


def _with_winner(
    report: FitReport, trial: Trial, bundle: Bundle, search: Search, source: str
) -> tuple[FitReport, EvaluationView | DetectionView]:
    data, board = search.data_for(trial.spec), search.board
    log.info(f"Scoring the C library's NumPy reference on {len(data.test):,} test images.")
    scored: Evaluation | DetectionEvaluation
    view: EvaluationView | DetectionView
    if trial.spec.cells:
        scored = detection.score(bundle, data, source, "c")
        view = DetectionView.of(scored, data.test.pixels())
    else:
        scored = scoring.score(bundle, data, source, "c")
        view = EvaluationView.of(scored, data.test.pixels())
    optimize = bundle.manifest.artifacts["c"].optimize or "balanced"
    row = search.emulate(trial.spec, optimize, bundle.artifact_path("c"), bundle.samples()[:1])
    winner = Winner(
        bundle=str(bundle.path),
        trial=trial,
        budget=without_paths(row, [row.artifact]),
        test=scored.unseen or scored.scores,
        empty_frames=getattr(scored, "empty_frames", ()),
        optimize=optimize,
    )
    for warning in winner.test.warnings:
        log.warning(warning)
    unspent = spending.explain(trial, footprint(winner.budget), report.trials, board)
    notes = (*report.notes, *unspent, *bundle.manifest.notes)
    report = report.model_copy(update={"winner": winner, "notes": notes})
    return report, view
