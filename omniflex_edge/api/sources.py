"""What `export --weights` starts from: a run, a bundle or someone else's file, and its images."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.api.options import PathLike, RunOptions, load_dataset
from omniflex_edge.datasets import Dataset, Preprocessing, pictures, scoring
from omniflex_edge.exporters.images import unlabelled
from omniflex_edge.exporters.job import Provenance
from omniflex_edge.models.importers.pixels import probes
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.pictures import made_up
from omniflex_edge.store import learnt
from omniflex_edge.store.bundle import MANIFEST_FILE, Bundle
from omniflex_edge.store.learnt import Learnt
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.store.runs import KERAS_FILE, RECORD_FILE, Run, RunRecord
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

_MAX_UNLABELLED, _MADE_UP = 2000, 200


@dataclass(frozen=True)
class ModelSource:
    path: Path
    weights: Weights
    stored: RunRecord | Manifest | None = None
    """What is known of its training."""
    bundle: Bundle | None = None
    class_names: tuple[str, ...] | None = None

    @classmethod
    def of_run(cls, run: Run) -> "ModelSource":
        return cls(run.path, run.weights, run.record, class_names=run.record.class_names)

    @classmethod
    def read(
        cls,
        source: PathLike | Run | Bundle,
        pixel_range: str | tuple[float, float] | None,
        class_names: PathLike | Sequence[str] | None,
    ) -> "ModelSource":
        path = source.path if isinstance(source, Run | Bundle) else Path(source)
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.name in (RECORD_FILE, MANIFEST_FILE):
            path = path.parent
        if not path.is_dir():
            from omniflex_edge.api import importing

            span = None if pixel_range is None else importing.parse_pixel_range(pixel_range)
            weights = importing.import_model(path, span)
            if class_names is None:
                run = _run_saved_as(path, weights)
                return cls.of_run(run) if run else cls(path, weights)
            names = importing.read_class_names(class_names, weights.spec.classes)
            return cls(path, weights, class_names=names)
        if pixel_range is not None or class_names is not None:
            raise InputError(f"--pixel-range and --class-names describe a model file, not {path}")
        if not (path / MANIFEST_FILE).exists():
            return cls.of_run(Run.open(path))
        bundle = Bundle.open(path)
        return cls(path, bundle.weights(), bundle.manifest, bundle, bundle.manifest.class_names)

    @property
    def own_dataset(self) -> str | None:
        """The dataset to take if none is named."""
        if self.stored:
            info = self.stored.dataset
            return info.name if info and info.kind == "paper" else None
        return None if self.weights.spec.model == "imported" else "digits"

    def provenance(self, data: Dataset) -> Provenance:
        tflite = None
        if self.weights.quantization:
            from omniflex_edge.api.importing_tflite import load

            tflite = load(self.bundle.artifact_path("tflite") if self.bundle else self.path)
        if not self.stored:
            return Provenance(learnt=Learnt.unknown(), tflite=tflite)
        known = learnt.recall(self.path, self.stored, data)
        return Provenance(self.stored.doubt, known, tflite, self.bundle)

    def stand_in(self) -> Dataset:
        """Images for an export that calibrates nothing."""
        name = self.path.stem
        if self.bundle:
            info = self.bundle.manifest.dataset
            name = info.name if info else name
        if self.bundle and not self.weights.quantization:
            return unlabelled(name, self.bundle.samples(), self._names, self._preprocessing)
        log.info("With no --dataset, the export is checked on random patterns, not real pictures.")
        pixels = made_up(self.weights.spec.input_shape, _MADE_UP)
        return unlabelled(name, pixels, self._names, self._preprocessing)

    def dataset(self, source: PathLike, options: RunOptions) -> Dataset:
        """The dataset, prepared as this model takes it."""
        spec = self.weights.spec
        is_arrays = isinstance(source, str) and not Path(source).exists()
        is_arrays = is_arrays or Path(source).suffix == ".npz"
        if spec.model == "imported" or not is_arrays:
            size, gray = spec.input_shape[:2], spec.input_shape[2] == 1
            crop = options.get("crop") or self._preprocessing.crop
            options = options | RunOptions(size=options.get("size") or size, gray=gray, crop=crop)
        if spec.model == "imported":
            return self._foreign(source, options)
        data = load_dataset(source, options)
        if (data.input_shape, len(data.class_names)) != (spec.input_shape, spec.classes):
            raise InputError(
                f"{self.path} takes {'x'.join(map(str, spec.input_shape))} images in "
                f"{spec.classes} classes, but {data.name} has "
                f"{'x'.join(map(str, data.input_shape))} images in {len(data.class_names)}: "
                "name the model's own data with --dataset"
            )
        if self.stored and self.stored.class_names != data.class_names:
            raise InputError(f"{self.path} was trained on other class names than {data.name}'s")
        return scoring.relabelled(data, self.class_names) if self.class_names else data

    def _foreign(self, source: PathLike, options: RunOptions) -> Dataset:
        """Any pictures can calibrate an import. They score it only if they have its classes."""
        spec, path = self.weights.spec, Path(source)
        if path.is_dir() and not any(entry.is_dir() for entry in path.iterdir()):
            files = pictures.find(path)
            files = files[:: len(files) // _MAX_UNLABELLED + 1]
            prepared = Preprocessing.for_shape(spec.input_shape, bool(options.get("crop")))
            return unlabelled(path.name, pictures.read_all(files, prepared), self._names, prepared)
        data = load_dataset(source, options)
        if data.input_shape != spec.input_shape:
            raise InputError(
                f"{self.path} takes images of {spec.input_shape[2]} channels, "
                f"and those of {data.name} have {data.input_shape[2]}"
            )
        if self.class_names is None and len(data.class_names) == spec.classes:
            log.info(f"The model's classes are taken to be those of {data.name}, in that order.")
            return data
        try:
            scored = scoring.relabelled(data, self._names)
        except InputError:
            log.warning(f"{data.name} has other classes than the model, so it gives no accuracy.")
            parts = [split.shuffled(_MAX_UNLABELLED).pixels() for split in (data.train, data.test)]
            return unlabelled(data.name, np.concatenate(parts), self._names, data.preprocessing)
        return dataclasses.replace(scored, class_names=self._names)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.class_names or tuple(map(str, range(self.weights.spec.classes)))

    @property
    def _preprocessing(self) -> Preprocessing:
        if self.stored:
            return self.stored.preprocessing
        return Preprocessing.for_shape(self.weights.spec.input_shape)


def _run_saved_as(path: Path, weights: Weights) -> Run | None:
    """The run whose `model.keras` this is, where the file's layers alone do not give its spec."""
    beside_a_run = path.name == KERAS_FILE and path.with_name(RECORD_FILE).exists()
    if weights.spec.model != "imported" or not beside_a_run:
        return None
    run = Run.open(path.parent)
    own, spec = run.weights, weights.spec
    if (own.spec.input_shape, own.spec.classes) != (spec.input_shape, spec.classes):
        return None
    images = probes(spec.input_shape)
    same = np.allclose(own.folded.logits(images), weights.folded.logits(images), 1e-3, 1e-3)
    return run if same else None
