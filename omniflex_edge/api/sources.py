"""What `export --weights` starts from: a run, a bundle or someone else's file, and its images."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike, RunOptions, load_dataset, load_for_detector
from omniflex_edge.datasets import Dataset, Preprocessing, pictures, scoring, tree
from omniflex_edge.evaluation import values
from omniflex_edge.exporters.images import Inputs, is_labelled, unlabelled
from omniflex_edge.exporters.job import Provenance
from omniflex_edge.graph import Floats
from omniflex_edge.importers.source import probes
from omniflex_edge.quantize.pictures import made_up
from omniflex_edge.store import fingerprints
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.store.runs import KERAS_FILE, RECORD_FILE, Run, RunRecord
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.tasks import Classify, Detect
from omniflex_edge.tasks.classify import conventions
from omniflex_edge.tasks.model import Model
from omniflex_edge.training import patches

_MAX_UNLABELLED, _MADE_UP = 2000, 200


@dataclass(frozen=True)
class ModelSource:
    path: Path
    model: Model
    stored: RunRecord | Manifest | None = None
    """What is known of its training."""
    bundle: Bundle | None = None
    tflite: bytes | None = None
    """The int8 file that it was imported from."""
    oracle: Callable[[Floats], Floats] | None = None

    @classmethod
    def of_run(cls, run: Run) -> "ModelSource":
        return cls(run.path, run.model(), run.record)

    @classmethod
    def read(cls, source: PathLike | Run | Bundle) -> "ModelSource":
        """A run or a bundle."""
        path = located(source)
        if path.is_file():
            raise InputError(
                f"{path} is not a run or a bundle. A Keras file can be the --backbone of a new one"
            )
        if not (path / MANIFEST_FILE).exists():
            return cls.of_run(Run.open(path))
        bundle = Bundle.open(path)
        model = bundle.model()
        is_tflite = model.network.quantization and getattr(model.origin, "format", "") == "tflite"
        tflite = bundle.artifact_path("tflite").read_bytes() if is_tflite else None
        return cls(path, model, bundle.manifest, bundle, tflite)

    def at_patch(self, sizes: tuple[int, ...]) -> "ModelSource":
        """Fixed at the largest of these patch sizes, or else of its own."""
        own = getattr(self.model.origin, "patch", ())
        if not set(sizes) <= set(own):
            held = (
                f"has --patch {','.join(map(str, own))}" if own else "was trained without --patch"
            )
            hint = ". Export its run for another size" * bool(own and self.bundle)
            raise InputError(f"{self.path} {held}, so it cannot take --patch {sizes[0]}{hint}")
        if len(own) < 2:
            return self
        if len(sizes) != 1:
            log.info(f"Taking the patch size {max(sizes or own)}. --patch chooses one of {own}.")
        assert isinstance(self.stored, RunRecord)
        run = Run(self.path, self.stored, self.model.weights)
        return self.of_run(patches.fixed(run, max(sizes or own)))

    @property
    def is_imported(self) -> bool:
        return self.model.origin.model == "imported"

    @property
    def own_dataset(self) -> str | None:
        """The dataset to take if none is named."""
        if self.stored:
            info = self.stored.dataset
            return info.name if info and info.kind == "paper" else None
        return None if self.is_imported else "digits"

    def model_for(self, data: Dataset | Inputs) -> Model:
        """With the class names and the preprocessing of the dataset that it is exported on."""
        if isinstance(data, Inputs) or self.model.task.kind == "detect":
            return self.model
        return dataclasses.replace(self.model, task=Classify.of(data, self.model.classifier.doubt))

    def provenance(self, data: Dataset | Inputs) -> Provenance:
        known = Fingerprints.unknown()
        if self.stored and isinstance(data, Dataset):
            known = fingerprints.recall(self.path, self.stored, data)
        return Provenance(known, self.tflite, self.bundle, self.oracle)

    def calibrated_on(self, file: PathLike) -> Dataset:
        """Real values, as the model's own file takes them, as a classifier's bytes."""
        images = values.as_images(Path(file), self.model.origin, self.prepared, _MAX_UNLABELLED)
        return unlabelled(Path(file).stem, images, self.names, self.prepared)

    def dataset(self, source: PathLike | None, options: RunOptions) -> Dataset:
        """The dataset as this model takes it. Without one, pictures are made up."""
        if source is not None and self.model.task.kind == "detect":
            data = load_for_detector(source, self.names, self.prepared.shape, options)
            return scoring.relabelled(data, self.names)
        if source is not None:
            return scored(self, pictures_for(self, source, options))
        info = self.stored and self.stored.dataset
        is_quantized = self.model.network.quantization
        if not self.bundle or is_quantized:
            log.info("With no --dataset, the export is checked on made-up inputs.")
        pixels = made_up(self.model.origin.input_shape, _MADE_UP if is_quantized else 8)
        return unlabelled(info.name if info else self.path.stem, pixels, self.names, self.prepared)

    @property
    def names(self) -> tuple[str, ...]:
        return self._labelling.class_names

    @property
    def prepared(self) -> Preprocessing:
        return self._labelling.preprocessing

    @property
    def _labelling(self) -> Classify | Detect:
        return task if isinstance(task := self.model.task, Detect) else self.model.classifier


def located(source: PathLike | Run | Bundle) -> Path:
    """A model's file, or the folder of a run or a bundle."""
    path = source.path if isinstance(source, Run | Bundle) else Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return path.parent if path.name in (RECORD_FILE, MANIFEST_FILE) else path


def is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not any(entry.is_dir() for entry in path.iterdir())


def pictures_for(model: ModelSource, source: PathLike, options: RunOptions) -> Dataset:
    """A dataset at the model's size, with classes of its own. A plain folder has no labels."""
    spec, path = model.model.origin, Path(source)
    crop = options.get("crop") or model.prepared.crop
    if is_plain_folder(path) and spec.model == "imported":
        prepared = Preprocessing.for_shape(spec.input_shape, crop)
        return unlabelled(
            path.name, any_pictures(path, prepared, _MAX_UNLABELLED, options), model.names, prepared
        )
    if spec.model == "imported" or path.exists():
        size, gray = spec.input_shape[:2], spec.input_shape[2] == 1
        options = options | RunOptions(size=options.get("size") or size, gray=gray, crop=crop)
    data = load_dataset(source, options)
    if data.input_shape != spec.input_shape:
        raise InputError(
            f"{model.path} takes {'x'.join(map(str, spec.input_shape))} images, but {data.name} "
            f"has {'x'.join(map(str, data.input_shape))}: name the model's own data with --dataset"
        )
    return data


def any_pictures(
    source: PathLike, prepared: Preprocessing, count: int, options: RunOptions
) -> np.ndarray:
    """Up to `count` of those in a folder or a zip, at any depth, or of a dataset's for training."""
    if tree.is_tree(Path(source)):
        files = pictures.find(Path(source))
        return pictures.read_all(files[:: (len(files) - 1) // count + 1], prepared)
    sized = RunOptions(size=prepared.shape[:2], gray=prepared.colour == "gray", crop=prepared.crop)  # type: ignore[typeddict-item]
    images = load_dataset(source, options | sized).train.shuffled(count).pixels()
    return np.broadcast_to(images, (len(images), *prepared.shape))


def scored(model: ModelSource, data: Dataset) -> Dataset:
    """With the model's class numbers. Any pictures calibrate an import, but give no accuracy."""
    is_fixed = (model.tflite and model.stored) or model.prepared.scale != data.preprocessing.scale
    prepared = model.prepared if is_fixed else data.preprocessing
    if is_labelled(data.train):
        unnamed = model.bundle and not model.bundle.manifest.has_names
        if unnamed and len(data.class_names) == len(model.names):
            data = conventions.in_fitting_order(data, model.model.folded)
            return dataclasses.replace(data, preprocessing=prepared)
        try:
            data = scoring.relabelled(data, model.names)
        except InputError:
            if not model.is_imported:
                raise InputError(
                    f"{model.path} was trained on other class names than {data.name}'s"
                ) from None
            log.warning(f"{data.name} has other classes than the model, so it gives no accuracy.")
            parts = [split.shuffled(_MAX_UNLABELLED).pixels() for split in (data.train, data.test)]
            data = unlabelled(data.name, np.concatenate(parts), model.names, prepared)
    return dataclasses.replace(data, class_names=model.names, preprocessing=prepared)


def run_saved_as(path: Path, model: Model) -> Run | None:
    """The run whose `model.keras` this is, where the file's layers alone do not give its spec."""
    beside_a_run = path.name == KERAS_FILE and path.with_name(RECORD_FILE).exists()
    if model.origin.model != "imported" or not beside_a_run:
        return None
    run = Run.open(path.parent)
    own, spec = run.weights, model.origin
    if (own.spec.input_shape, own.spec.classes) != (spec.input_shape, spec.classes):
        return None
    images = probes(spec.input_shape)
    same = np.allclose(own.folded.predict(images), model.folded.predict(images), 1e-3, 1e-3)
    return run if same else None
