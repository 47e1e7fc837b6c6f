"""`export`."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Unpack, get_args

from omniflex_edge.api.importing import ModelFile, is_classifier
from omniflex_edge.api.importing_raw import import_raw, raw_inputs
from omniflex_edge.api.options import (
    PathLike,
    RunOptions,
    check_choice,
    load_for_training,
    several,
    train_options,
)
from omniflex_edge.api.reading import Numbers, normalized_range, parse_pixel_range, read_model
from omniflex_edge.api.sources import ModelSource, is_plain_folder, located
from omniflex_edge.api.train import ensure_run
from omniflex_edge.backends.c.layout import Optimize
from omniflex_edge.backends.c.text import check_prefix
from omniflex_edge.cortexm import targets
from omniflex_edge.datasets import Dataset
from omniflex_edge.exporters.images import Inputs
from omniflex_edge.exporters.job import ExportOptions, Precision
from omniflex_edge.exporters.pipeline import export_bundle
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.store.bundle import Bundle, previous_manifest
from omniflex_edge.store.formats import FORMATS, PACKAGES, Format, Package
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.store.runs import Run
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import sha256
from omniflex_edge.support.progress import log
from omniflex_edge.support.units import parse_size
from omniflex_edge.training.options import TrainOptions


class Description(NamedTuple):
    """What the user says of a model file."""

    task: str | None = None
    class_names: PathLike | Sequence[str] | None = None
    pixel_range: PixelRange | None = None


def export(
    model: str | None = None,
    dataset: PathLike | None = None,
    *,
    format: str | Iterable[str] = "all",
    package: Package | Iterable[Package] | None = None,
    weights: PathLike | Run | Bundle | None = None,
    out: PathLike | None = None,
    name: str | None = None,
    precision: Precision = "auto",
    optimize: Optimize | None = None,
    max_arena: str | int | None = None,
    target: PathLike | None = None,
    min_agreement: float | None = None,
    warn_agreement: float = 96.0,
    verify_images: int | None = None,
    logits: bool = False,
    requantize: bool = False,
    pixel_range: str | tuple[float, float] | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    class_names: PathLike | Sequence[str] | None = None,
    task: Literal["classify", "raw"] | None = None,
    calibration: PathLike | None = None,
    sample_pictures: bool = False,
    allow_poor: bool = False,
    **options: Unpack[RunOptions],
) -> Bundle:
    """Export a model, verify each format in its runtime, and put them in the bundle at `out`.

    `weights` is a run, a bundle, or a `.keras`, `.h5`, `.tflite` or `.onnx` file, which `task`,
    `class_names`, and `pixel_range` or `mean` and `std` describe. `calibration` holds real inputs
    in place of a dataset. Without `weights`, `model` is trained unless a matching run is stored.
    `package` also wraps the C library for a build system, and so adds the `c` format. A C library
    that these weights already have stays as it is, unless `requantize` is set.

    A bundle keeps its `name`, `optimize`, class names and pixel range unless they are given anew.
    Raises `PoorModelError` if the model is no better than guessing, or clearly worse in integers.
    """
    settings = ExportOptions(
        name=check_prefix("model" if name is None else name),
        precision=precision,
        max_arena=None if max_arena is None else parse_size(max_arena),
        target=None if target is None else targets.load(Path(target)),
        min_agreement=min_agreement,
        warn_agreement=warn_agreement,
        verify_images=verify_images,
        packages=tuple(several(package)),
        logits=logits,
        requantize=requantize,
        sample_pictures=sample_pictures,
        allow_poor=allow_poor,
    )
    names, training = several(format), train_options(options)
    formats = _formats(names, settings)
    check_choice("optimization", optimize or "balanced", get_args(Optimize))
    if optimize == "speed" and "c" not in formats:
        raise InputError("--optimize shapes only the C library: add --format c")
    path = None if weights is None else located(weights)
    described = Description(task, class_names, _pixel_range(pixel_range, mean, std))
    if described != Description() and not (path and path.is_file()):
        raise InputError(
            "--task, --pixel-range, --mean, --std and --class-names describe a model file "
            "given as --weights"
        )
    if calibration is not None and (dataset is not None or not path):
        raise InputError("--calibration needs --weights, and takes the place of --dataset")
    data: Dataset | Inputs
    if path:
        if training != TrainOptions(patch=training.patch):
            log.warning("Warning: --weights decides the model, so the training options do nothing.")

        def check(source: ModelSource) -> None:
            if model not in (None, held := source.model.origin.model):
                raise InputError(f"{source.path} holds a {held} model, but --model says {model}")
            has_inputs = (dataset, calibration, source.own_dataset) != (None,) * 3
            formats[:] = _possible(formats, "all" in names, source, settings, has_inputs)

        if path.is_file():
            earlier = previous_manifest(Path(out or Path("export", path.stem)))
            source, data = _imported(
                path, described, earlier, dataset, calibration, options, allow_poor, check
            )
        else:
            check(source := ModelSource.read(path))
            if source.model.task.kind == "raw":
                data = raw_inputs(source, calibration, dataset, options)
            else:
                data = (
                    source.calibrated_on(calibration)
                    if calibration
                    else source.dataset(dataset or source.own_dataset, options)
                )
    else:
        data = load_for_training("digits" if dataset is None else dataset, options)
        if model is None and data.kind != "boxes":
            raise InputError("name a --model to train, or --weights to export")
        source = ModelSource.of_run(ensure_run(model or "plain", data, options))
    source = source.at_patch(training.patch)
    folder = _folder(source, data) if out is None else Path(out)
    held = previous_manifest(folder), source.bundle.manifest if source.bundle else None
    libraries = (each.artifacts["c"] for each in held if each and "c" in each.artifacts)
    optimize = optimize or next((library.optimize for library in libraries), None)
    settings = dataclasses.replace(
        settings, name=name or kept_name(*held), optimize=optimize or "balanced"
    )
    bundle = export_bundle(
        source.model_for(data), data, formats, settings, folder, source.provenance(data)
    )
    for kind in settings.packages:
        log.info(f"The {kind} package is {folder / bundle.manifest.artifacts['c'].packages[kind]}.")
    return bundle


def _pixel_range(
    given: str | PixelRange | None, mean: Numbers | None, std: Numbers | None
) -> PixelRange | None:
    if mean is None and std is None:
        return None if given is None else parse_pixel_range(given)
    if given is not None:
        raise InputError("give either --pixel-range, or --mean and --std")
    return normalized_range(mean, std)


def _imported(
    path: Path,
    described: Description,
    earlier: Manifest | None,
    dataset: PathLike | None,
    calibration: PathLike | None,
    options: RunOptions,
    trust: bool,
    check: Callable[[ModelSource], None],
) -> tuple[ModelSource, Dataset | Inputs]:
    """`check` may refuse the model before its inputs are read."""
    task, names, pixel_range = described
    check_choice("task", task or "raw", ("classify", "raw"))
    if task == "raw" and names is not None:
        raise InputError("--class-names are for a classifier, and --task says raw")
    file = read_model(path)
    log.info(f"Imported {path}; {file.proof}.")
    if earlier and getattr(earlier.spec, "sha256", "") == sha256(path) and names is None:
        task = task or earlier.task.kind
    has_labels = dataset is not None and not is_plain_folder(Path(dataset))
    if task == "raw" or not (task or names is not None or is_classifier(file, has_labels)):
        if not task:
            log.info(
                "It does not end as a classifier does, so its task is raw. --task overrides that."
            )
        source, inputs = import_raw(path, file, pixel_range, calibration, dataset, options, earlier)
        check(source)
        return source, inputs
    classifier = ModelFile(path, file, pixel_range, names)
    check(classifier.source)
    dataset = dataset or (None if calibration else classifier.source.own_dataset)
    return classifier.settle(dataset, options, earlier, trust, calibration)


def kept_name(*manifests: Manifest | None) -> str:
    """The prefix that the first of these bundles gives its C names."""
    artifacts = (each.artifacts[f] for each in manifests if each for f in sorted(each.artifacts))
    return check_prefix(next((artifact.name for artifact in artifacts if artifact.name), "model"))


def default_folder(spec: ModelSpec, dataset: Dataset) -> Path:
    variant = spec.variant_text.replace(" --", "-").replace(" ", "-")
    return Path("export") / f"{spec.model}{variant}-{dataset.name}"


def _folder(source: ModelSource, dataset: Dataset | Inputs) -> Path:
    if isinstance(source.model.origin, ModelSpec) and isinstance(dataset, Dataset):
        return default_folder(source.model.origin, dataset)
    return source.path if source.bundle else Path("export") / source.path.stem


def _formats(names: list[str], settings: ExportOptions) -> list[Format]:
    """The formats to write, once the options are known to suit them."""
    check_choice("precision", settings.precision, get_args(Precision))
    for name in names or [""]:
        check_choice("format", name, (*FORMATS, "all"))
    wanted = {
        name for name in FORMATS if name in names or ("all" in names and FORMATS[name].in_all)
    }
    if settings.precision == "float32" and "tflite" in wanted:
        wanted = wanted - {"tflite"} | {"tflite-float32"}
    if settings.precision not in (
        "auto",
        *(p for name in wanted for p in FORMATS[name].precisions),
    ):
        raise InputError(f"--format {', '.join(names)} has no {settings.precision} form")
    for package in settings.packages:
        check_choice("package", package, PACKAGES)
        wanted.add("c")
    if "tflite" not in wanted:
        for flag, value in (
            ("--max-arena", settings.max_arena),
            ("--target", settings.target),
            ("--logits", settings.logits or None),
        ):
            if value is not None:
                log.warning(f"Warning: {flag} shapes only the integer TFLite export.")
    return [format for format in FORMATS if format in wanted]


def _possible(
    formats: list[Format],
    is_all: bool,
    source: ModelSource,
    settings: ExportOptions,
    has_dataset: bool,
) -> list[Format]:
    """The formats to write of this source. `all` means all that it can give."""
    if source.model.network.quantization:
        if settings.precision not in ("auto", "int8") or settings.logits:
            raise InputError(
                f"{source.path} is int8 already, and its integers are kept as they are"
            )
        # A .tflite file is what a later export is checked against, so the bundle always holds it.
        own: list[Format] = ["c", "tflite"] if source.tflite else ["c"]
        if not is_all and (others := [name for name in formats if name not in own]):
            raise InputError(
                f"{source.path} is int8, so it gives {' and '.join(own)}, not {others[0]}"
            )
        return [name for name in own if name == "tflite" or name in formats]
    if has_dataset:
        return formats
    has_library = source.bundle and "c" in source.bundle.manifest.artifacts
    if has_library and not settings.requantize:
        if formats == ["c"] or (is_all and settings.packages):
            return ["c"]
    elif not source.stored and all("float32" in FORMATS[name].precisions for name in formats):
        return formats
    if source.stored and source.stored.dataset:
        name = source.stored.dataset.name
        raise InputError(f"{source.path} was trained on {name}: name it with --dataset")
    raise InputError(
        f"{source.path} has float weights, and quantizing them needs inputs like those that it "
        "will see: name a folder of pictures with --dataset, or an .npy file with --calibration"
    )
