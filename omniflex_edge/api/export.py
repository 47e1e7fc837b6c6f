"""`export`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack, get_args

from omniflex_edge.api.options import (
    PathLike,
    RunOptions,
    check_choice,
    load_dataset,
    several,
    train_options,
)
from omniflex_edge.api.train import ensure_run
from omniflex_edge.ccode.text import check_prefix
from omniflex_edge.cortexm import targets
from omniflex_edge.datasets import NAMES, Dataset
from omniflex_edge.exporters.job import ExportOptions, Precision
from omniflex_edge.exporters.pipeline import export_bundle
from omniflex_edge.jobs import isolation
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.manifest import FORMATS, PACKAGES, Format, Manifest, Package
from omniflex_edge.store.runs import RECORD_FILE, Run, RunRecord
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import parse_size
from omniflex_edge.training.options import TrainOptions


def export(
    model: str | None = None,
    dataset: PathLike | None = None,
    *,
    format: str | Iterable[str] = "all",
    package: Package | Iterable[Package] | None = None,
    weights: PathLike | Run | Bundle | None = None,
    out: PathLike | None = None,
    name: str = "model",
    precision: Precision = "auto",
    max_arena: str | int | None = None,
    target: PathLike | None = None,
    min_agreement: float = 90.0,
    warn_agreement: float = 96.0,
    verify_images: int | None = None,
    **options: Unpack[RunOptions],
) -> Bundle:
    """Export a model, verify each format in its runtime, and put them in the bundle at `out`.

    `weights` is a run, a bundle or a `.keras` file. Without it, `model` is trained unless a
    matching run is stored. Raises `CheckFailedError`, and leaves the bundle as it was, if a
    format loses the model's answers or cannot fit its arena. `package` also wraps the C library
    for Arduino, PlatformIO or Zephyr, and so adds the `c` format.
    """
    settings = ExportOptions(
        name=check_prefix(name),
        precision=precision,
        max_arena=None if max_arena is None else parse_size(max_arena),
        target=None if target is None else targets.load(Path(target)),
        min_agreement=min_agreement,
        warn_agreement=warn_agreement,
        verify_images=verify_images,
        packages=tuple(several(package)),
    )
    formats, training = _formats(several(format), settings), train_options(options)
    if weights is not None:
        if training != TrainOptions():
            log.warning("Warning: --weights decides the model, so the training options do nothing.")
        trained, data = _given(weights, model, dataset, options)
    elif model is None:
        raise InputError("name a --model to train, or --weights to export")
    else:
        data = load_dataset("digits" if dataset is None else dataset, options)
        trained = ensure_run(model, data, options).weights
    folder = default_folder(trained, data) if out is None else Path(out)
    bundle = export_bundle(trained, data, formats, settings, folder)
    for kind in settings.packages:
        log.info(f"The {kind} package is {folder / bundle.manifest.artifacts['c'].packages[kind]}.")
    return bundle


def default_folder(weights: Weights, dataset: Dataset) -> Path:
    return Path("export") / f"{weights.spec.model}-{dataset.name}"


def _formats(names: list[str], settings: ExportOptions) -> list[Format]:
    """The formats to write, once the options are known to suit them."""
    check_choice("precision", settings.precision, get_args(Precision))
    for name in names or [""]:
        check_choice("format", name, (*FORMATS, "all"))
    wanted = set(names) | ({"savedmodel", "onnx", "tflite", "c"} if "all" in names else set())
    if settings.precision == "float32" and "tflite" in wanted:
        wanted = wanted - {"tflite"} | {"tflite-float32"}
    suits = {
        "auto": wanted,
        "int8": {"tflite", "c"},
        "int16": {"tflite"},
        "float32": {"savedmodel", "onnx", "tflite-float32"},
    }
    if not wanted & suits[settings.precision]:
        raise InputError(f"--format {', '.join(names)} has no {settings.precision} form")
    for package in settings.packages:
        check_choice("package", package, PACKAGES)
        wanted.add("c")
    if "tflite" not in wanted:
        for flag, value in (("--max-arena", settings.max_arena), ("--target", settings.target)):
            if value is not None:
                log.warning(f"Warning: {flag} shapes only the integer TFLite export.")
    return [format for format in FORMATS if format in wanted]


def _given(
    source: PathLike | Run | Bundle,
    model: str | None,
    dataset: PathLike | None,
    options: RunOptions,
) -> tuple[Weights, Dataset]:
    """Weights from `--weights`, with a dataset that suits them."""
    path = source.path if isinstance(source, Run | Bundle) else Path(source)
    weights, stored = _read(path)
    spec = weights.spec
    if model not in (None, spec.model):
        raise InputError(f"{path} holds a {spec.model} model, but --model says {model}")
    if dataset is None and stored and stored.dataset.kind != "paper":
        raise InputError(f"{path} was trained on {stored.dataset.name}: name it with --dataset")
    if dataset is None:
        dataset = stored.dataset.name if stored else "digits"
    if Path(dataset).is_dir() and dataset not in NAMES and not options.get("size"):
        options = options | RunOptions(size=spec.input_shape[:2], gray=spec.input_shape[2] == 1)
    data = load_dataset(dataset, options)
    if (data.input_shape, len(data.class_names)) != (spec.input_shape, spec.classes):
        raise InputError(
            f"{path} takes {'x'.join(map(str, spec.input_shape))} images in {spec.classes} "
            f"classes, but {data.name} has {'x'.join(map(str, data.input_shape))} images in "
            f"{len(data.class_names)}: name the model's own data with --dataset"
        )
    if stored and stored.class_names != data.class_names:
        raise InputError(f"{path} was trained on other class names than those of {data.name}")
    return weights, data


def _read(path: Path) -> tuple[Weights, RunRecord | Manifest | None]:
    """The weights, and what is known of their training."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name in (RECORD_FILE, MANIFEST_FILE):
        path = path.parent
    if (path / MANIFEST_FILE).exists():
        bundle = Bundle.open(path)
        return bundle.weights(), bundle.manifest
    if path.is_dir():
        run = Run.open(path)
        return run.weights, run.record
    return isolation.call(f"Reading {path}", _import, path), None


def _import(path: Path) -> Weights:
    from omniflex_edge.models.importing import import_weights

    return import_weights(path)
