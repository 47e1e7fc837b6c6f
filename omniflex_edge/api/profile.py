"""`profile`."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Unpack, get_args

from omniflex_edge.api.budget import cost_artifacts
from omniflex_edge.api.options import (
    PathLike,
    RunOptions,
    check_choice,
    load_dataset,
    several,
    train_options,
)
from omniflex_edge.api.train import ensure_run
from omniflex_edge.api.writing import write_profile
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.datasets import Dataset
from omniflex_edge.jobs import isolation
from omniflex_edge.models.spec import MODELS
from omniflex_edge.models.weights import Weights
from omniflex_edge.profiling import machine, rows
from omniflex_edge.profiling.rows import ProfiledFile
from omniflex_edge.profiling.timings import ProfileReport
from omniflex_edge.runtimes.loading import RUNTIME_OF, RUNTIMES, Runtime, is_installed
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.manifest import FORMATS, Format, Manifest
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.progress import log
from omniflex_edge.training.options import TrainOptions

Device = Literal["auto", "cpu", "cuda"]


def profile(
    paths: PathLike | Iterable[PathLike] | None = None,
    *,
    model: str | Iterable[str] | None = None,
    dataset: PathLike | None = None,
    device: Device = "auto",
    runtime: Runtime | Iterable[Runtime] | None = None,
    threads: int = 1,
    images: int | None = None,
    target: PathLike | Iterable[PathLike] | None = None,
    cc: str | None = None,
    out: PathLike | None = None,
    **options: Unpack[RunOptions],
) -> ProfileReport:
    """Time bundles, `.onnx` and `.tflite` files, and budget them for Cortex-M.

    Without `paths` it takes `model`, or all three, and trains and exports what is missing.
    Writes JSON, Markdown, CSV and HTML to `out` if it is given.
    """
    asked: list[Runtime] = several(runtime)
    for name in asked:
        check_choice("runtime", name, RUNTIMES)
    if threads < 1 or (images is not None and images < 1):
        raise InputError("--threads and --images must be at least 1")
    chosen = [targets.load(Path(name)) for name in several(target)] or targets.builtin()
    training = train_options(options)
    gpu, notes = _gpu(device)
    runtimes = asked or [name for name in RUNTIMES if name != "keras"]

    if not several(paths):
        data = load_dataset("digits" if dataset is None else dataset, options)
        formats = [format for format in FORMATS if RUNTIME_OF.get(format) in runtimes]
        runs = [ensure_run(name, data, options) for name in several(model) or MODELS]
        bundles = [_ensure_bundle(run.weights, data, formats) for run in runs]
        entries = [entry for bundle in bundles for entry in rows.bundle_entries(bundle)]
    elif several(model) or dataset is not None or training != TrainOptions():
        raise InputError("give either paths, or --model, --dataset and the training options")
    else:
        entries = [entry for path in several(paths) for entry in rows.entries(Path(path))]

    entries = [entry for entry in entries if entry.runtime in runtimes]
    if not entries:
        raise InputError(f"nothing there runs on {' or '.join(runtimes)}")
    for name in dict.fromkeys(entry.runtime for entry in entries):
        if not is_installed(name):
            entries = [entry for entry in entries if entry.runtime != name]
            if asked or not entries:
                raise UnavailableError(f"the {name} runtime is not installed: see `doctor`")
            notes.append(f"The {name} runtime is not installed, so its files were not timed.")
    if device == "cuda" and all(entry.runtime in ("tflite", "c") for entry in entries):
        raise InputError("TFLite and C run on the CPU only: use --device cpu")

    log.info(f"Timing {len(entries)} artifact(s).")
    measured = rows.measure(entries, "cuda" if gpu else "cpu", threads, images)
    report = ProfileReport(
        machine=machine.describe(gpu),
        rows=tuple(measured),
        budget=cost_artifacts(_budgeted(entries, notes), chosen, BudgetOptions(), cc),
        notes=(*notes, *rows.shortened(entries, measured, images)),
    )
    if out is not None:
        write_profile(report, Path(out))
    return report


def _gpu(device: Device) -> tuple[str | None, list[str]]:
    """The name of the GPU to time on, if any, and notes for the report."""
    check_choice("device", device, get_args(Device))
    if device == "cpu":
        return None, []
    name, problem = isolation.call("Starting CUDA", probe_cuda)
    if problem is None:
        return name or "NVIDIA GPU", []
    if device == "cuda":
        raise UnavailableError(f"CUDA cannot be used: {problem}. Try --device cpu")
    return None, [f"Timed on the CPU. CUDA cannot be used: {problem}."]


def probe_cuda() -> tuple[str | None, str | None]:
    """The GPU's name, and why onnxruntime cannot use it."""
    if not is_installed("onnxruntime"):
        return None, "onnxruntime is not installed"
    from omniflex_edge.runtimes import onnx

    return onnx.gpu_name(), onnx.cuda_problem()


def _ensure_bundle(weights: Weights, dataset: Dataset, formats: list[Format]) -> Bundle:
    from omniflex_edge.api.export import default_folder
    from omniflex_edge.exporters.job import ExportOptions
    from omniflex_edge.exporters.pipeline import export_bundle

    path = default_folder(weights, dataset)
    if (path / MANIFEST_FILE).exists():
        held = Manifest.load(path / MANIFEST_FILE)
        # Asking for a profile must not replace a model that the user exported.
        if (held.weights_digest, held.dataset.digest) != (weights.digest, dataset.digest):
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
    return export_bundle(weights, dataset, missing, ExportOptions(), path)


def _budgeted(entries: list[ProfiledFile], notes: list[str]) -> list[Path | Bundle]:
    artifacts: list[Path | Bundle] = []
    for entry in entries:
        if entry.format == "c" and entry.bundle:
            artifacts.append(entry.bundle)
        elif entry.format == "tflite" and importlib.util.find_spec("ai_edge_litert"):
            artifacts.append(entry.path)
        elif entry.format == "tflite":
            notes.append(f"Reading {entry.path} for its MACs and budget needs ai-edge-litert.")
    return artifacts
