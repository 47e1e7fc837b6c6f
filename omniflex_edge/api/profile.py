"""`profile`."""

import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack, get_args

from omniflex_edge.api.budget import cost_artifacts
from omniflex_edge.api.options import (
    PathLike,
    RunOptions,
    check_choice,
    load_dataset,
    several,
    train_options,
)
from omniflex_edge.api.writing import write_profile
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions, BudgetReport
from omniflex_edge.cortexm.targets import Target
from omniflex_edge.datasets import Dataset
from omniflex_edge.jobs import isolation
from omniflex_edge.models.spec import MODELS
from omniflex_edge.profiling import machine, rows
from omniflex_edge.profiling.rows import Device, Profiled, ProfiledFile
from omniflex_edge.profiling.timings import ProfileReport
from omniflex_edge.runtimes import shapes
from omniflex_edge.runtimes.loading import RUNTIME_OF, RUNTIMES, Runtime, is_installed
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.store.runs import Run
from omniflex_edge.support.errors import InputError, OmniflexError, UnavailableError, one_line
from omniflex_edge.support.progress import log
from omniflex_edge.support.sharing import without_paths
from omniflex_edge.training.options import TrainOptions


class ProfileFailedError(InputError, UnavailableError):
    """A file could not be profiled. `report` holds the others, and the `failures`.

    It is of both kinds, because a runtime may refuse one file and crash on the next.
    """

    def __init__(self, report: ProfileReport) -> None:
        count = len(report.failures)
        heading = [f"{count} files failed:"] if count > 1 else []
        super().__init__("\n".join([*heading, *map(str, report.failures)]))
        self.report = report


def profile(
    paths: PathLike | Iterable[PathLike] | None = None,
    *,
    model: str | Iterable[str] | None = None,
    dataset: PathLike | None = None,
    device: Device = "auto",
    runtime: Runtime | Iterable[Runtime] | None = None,
    threads: int = 1,
    images: int | None = None,
    shape: str | Iterable[str] | None = None,
    target: PathLike | Iterable[PathLike] | None = None,
    cc: str | None = None,
    out: PathLike | None = None,
    port: PathLike | None = None,
    baud: int = 115200,
    save_target: PathLike | None = None,
    **options: Unpack[RunOptions],
) -> ProfileReport:
    """Time bundles, `.onnx` and `.tflite` files, and budget them for Cortex-M.

    Without `paths` it takes `model`, or all three, and trains and exports what is missing.
    Writes JSON, Markdown, CSV and HTML to `out` if it is given. If any file fails, the others
    are still profiled and written, and then `ProfileFailedError` is raised.

    With `port` it checks and times one bundle's C library on the board at that serial port.
    """
    if port is not None:
        from omniflex_edge.api.board import profile_board

        if several(model) or dataset is not None or several(runtime) or several(shape):
            raise InputError("--port cannot go with --model, --dataset, --runtime or --shape")
        names = several(target)
        return profile_board(several(paths), port, baud, images, names, save_target, cc, out)
    if save_target is not None:
        raise InputError("--save-target needs --port")
    asked: list[Runtime] = several(runtime)
    for name in asked:
        check_choice("runtime", name, RUNTIMES)
    if threads < 1 or (images is not None and images < 1):
        raise InputError("--threads and --images must be at least 1")
    chosen = [targets.load(Path(name)) for name in several(target)] or targets.builtin()
    training, sizes = train_options(options), shapes.parse(several(shape))
    found = Profiled()
    gpu = _gpu(device, found.notes)
    runtimes = asked or [name for name in RUNTIMES if name != "keras"]

    if not several(paths):
        from omniflex_edge.api.train import ensure_run  # The smallest install cannot import it.

        data = load_dataset("digits" if dataset is None else dataset, options)
        formats = [format for format in rows.TIMED_FORMATS if RUNTIME_OF[format] in runtimes]
        runs = [ensure_run(name, data, options) for name in several(model) or MODELS]
        bundles = [_ensure_bundle(run, data, formats) for run in runs]
        entries = [entry for bundle in bundles for entry in rows.bundle_entries(bundle)]
    elif several(model) or dataset is not None or training != TrainOptions():
        raise InputError("give either paths, or --model, --dataset and the training options")
    else:
        entries = _open([Path(path) for path in several(paths)], found)

    entries = [entry for entry in entries if entry.runtime in runtimes]
    if not entries and not found.failures:
        raise InputError(f"nothing there runs on {' or '.join(runtimes)}")
    for name in dict.fromkeys(entry.runtime for entry in entries):
        if not is_installed(name):
            entries = [entry for entry in entries if entry.runtime != name]
            if asked or not entries:
                raise UnavailableError(f"the {name} runtime is not installed: see `doctor`")
            found.notes.append(f"The {name} runtime is not installed, so its files were not timed.")
    if device == "cuda" and entries and all(e.runtime in ("tflite", "c") for e in entries):
        raise InputError("TFLite and C run on the CPU only: use --device cpu")

    if entries:
        log.info(f"Timing {len(entries)} artifact(s).")
    rows.measure(entries, device if gpu else "cpu", threads, images, sizes, found)
    budget = _budget(entries, chosen, cc, found)
    report = ProfileReport(
        machine=machine.describe(gpu),
        rows=tuple(found.rows),
        budget=budget,
        notes=tuple(found.notes),
        failures=tuple(found.failures),
    )
    named = [entry.bundle.path if entry.bundle else entry.path for entry in entries]
    unread = [failure.artifact for failure in found.failures if failure.step == "reading"]
    report = without_paths(report, [*named, *unread])
    if out is not None and not report.empty:
        write_profile(report, Path(out))
    if report.failures:
        raise ProfileFailedError(report)
    return report


def _open(paths: Sequence[Path], found: Profiled) -> list[ProfiledFile]:
    entries = []
    for path in paths:
        try:
            entries += rows.entries(path)
        except (InputError, OSError) as error:
            found.fail(path, "reading", one_line(error))
    return entries


def _gpu(device: Device, notes: list[str]) -> str | None:
    """The name of the GPU to time on, if any."""
    check_choice("device", device, get_args(Device))
    if device == "cpu":
        return None
    try:
        name, problem = isolation.call("starting it", probe_cuda)
    except UnavailableError as error:
        name, problem = None, str(error)
    if problem is None:
        return name or "NVIDIA GPU"
    if device == "cuda":
        raise UnavailableError(f"CUDA cannot be used: {problem}. Try --device cpu, or see `doctor`")
    notes.append(f"Timed on the CPU. CUDA cannot be used: {problem}.")
    return None


def probe_cuda() -> tuple[str | None, str | None]:
    """The GPU's name, and why onnxruntime cannot use it."""
    if not is_installed("onnxruntime"):
        return None, "onnxruntime is not installed"
    from omniflex_edge.runtimes import onnx

    return onnx.gpu_name(), onnx.cuda_problem()


def _ensure_bundle(run: Run, dataset: Dataset, formats: list[Format]) -> Bundle:
    from omniflex_edge.api.export import default_folder
    from omniflex_edge.api.sources import ModelSource
    from omniflex_edge.exporters.job import ExportOptions
    from omniflex_edge.exporters.pipeline import export_bundle

    weights = run.weights
    path = default_folder(weights.spec, dataset)
    if (path / MANIFEST_FILE).exists():
        held = Manifest.load(path / MANIFEST_FILE)
        # Asking for a profile must not replace a model that the user exported.
        scored_on = held.dataset and held.dataset.digest
        if (held.weights_digest, scored_on) != (weights.digest, dataset.digest):
            path = path.with_name(f"{path.name}-{weights.digest[:10]}")
    missing = formats or ["onnx"]
    if (path / MANIFEST_FILE).exists():
        try:
            bundle = Bundle.open(path)
            missing = [format for format in formats if format not in bundle.manifest.artifacts]
            if not missing:
                log.info(f"Using the bundle in {path}.")
                return bundle
        except InputError as error:
            log.warning(f"{error}; doing so now.")
    provenance = ModelSource.of_run(run).provenance(dataset)
    return export_bundle(
        run.model(), dataset, missing, ExportOptions(allow_poor=True), path, provenance
    )


def _budget(
    entries: Sequence[ProfiledFile], chosen: Sequence[Target], cc: str | None, found: Profiled
) -> BudgetReport:
    reports = []
    for entry in entries:
        if entry.format == "tflite" and not importlib.util.find_spec("ai_edge_litert"):
            found.notes.append(
                f"Reading {entry.path} for its MACs and budget needs ai-edge-litert."
            )
        elif entry.format in ("c", "tflite"):
            artifact = entry.bundle if entry.bundle and entry.format == "c" else entry.path
            try:
                reports.append(cost_artifacts([artifact], chosen, BudgetOptions(), cc))
            except (OmniflexError, OSError) as error:
                found.fail(entry.path, "budget", one_line(error))
    return BudgetReport(
        rows=tuple(row for report in reports for row in report.rows),
        models=tuple(model for report in reports for model in report.models),
    )
