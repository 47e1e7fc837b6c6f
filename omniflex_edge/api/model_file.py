"""A model file with what it does not say for certain: its pixel range, and its classes' order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omniflex_edge.api.importing import import_model, parse_pixel_range
from omniflex_edge.api.options import PathLike, RunOptions
from omniflex_edge.api.sources import ModelSource, pictures_for, run_saved_as, scored
from omniflex_edge.datasets import Dataset, Preprocessing, Split, class_names, scoring
from omniflex_edge.evaluation import conventions
from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.graph import Floats
from omniflex_edge.models.importers import pixels
from omniflex_edge.models.importers.pixels import PixelRange
from omniflex_edge.models.importing import Imported
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log

_TRIAL_MACS, _LEAST_TRIED, _MOST_TRIED = 4e9, 64, 400


class ModelFile:
    def __init__(
        self,
        path: Path,
        pixel_range: str | PixelRange | None,
        names: PathLike | Sequence[str] | None,
    ) -> None:
        self._range = None if pixel_range is None else parse_pixel_range(pixel_range)
        self._path, self._imported = path, import_model(path, self._range)
        weights = self._imported.weights
        self._names = None if names is None else class_names.read(names, weights.spec.classes)
        run = None if self._names else run_saved_as(path, weights)
        self.source = ModelSource.of_run(run) if run else ModelSource(path, weights)
        """As it stands before `settle`."""
        log.info(f"Imported {path}; {self._imported.proof}.")

    def settle(
        self, dataset: PathLike | None, options: RunOptions, earlier: Manifest | None, trust: bool
    ) -> tuple[ModelSource, Dataset]:
        """`earlier` is the bundle that is exported into. With `trust`, given names always stand."""
        spec = self._imported.weights.spec
        if self.source.stored:
            return self.source, self.source.dataset(dataset, options)
        data = None if dataset is None else pictures_for(self.source, dataset, options)
        names, kept_range, is_same = self._names, None, False
        if earlier and (earlier.spec.input_shape, earlier.spec.classes) == (
            spec.input_shape,
            spec.classes,
        ):
            kept_range, is_same = _range_of(earlier), _origin(earlier.spec) == _origin(spec)
            if names is None and earlier.has_names and (is_same or not _renames(data, earlier)):
                names = earlier.class_names
        orders = _orders(data, names, spec.classes)
        given = self._range or (kept_range if is_same else None)
        sample = _sample(data, spec.macs.total) if data and orders else None
        chosen = given or self._choose_range(sample, orders, kept_range, data)
        if sample and data:
            logits = _logits(self._imported, sample, chosen)
            order, is_usual = conventions.best_order(logits, sample.labels, orders)
            if not is_usual and not (trust and names):
                raise conventions.other_order(data.class_names, order, names or ())
            names = names or conventions.ordered(data.class_names, order, ())
        source = self._source(chosen, names)
        return source, scored(source, data) if data else source.dataset(None, options)

    def _choose_range(
        self,
        sample: Split | None,
        orders: list[conventions.Order],
        kept: PixelRange | None,
        data: Dataset | None,
    ) -> PixelRange | None:
        """None for an int8 model whose input is no picture."""
        imported, shape = self._imported, self._imported.weights.spec.input_shape
        has_pictures = shape[2] == 3 or (data is not None and data.kind != "npz")
        if (
            imported.grid
            and not imported.stated
            and not (has_pictures and pixels.could_be_picture(shape))
        ):
            return None
        hints, scores = [hint for hint in (imported.stated, kept) if hint], ""
        if sample:
            logits = {each: _logits(imported, sample, each) for each in (*hints, *pixels.USUAL)}
            fitting, accuracy = conventions.fitting_ranges(logits, sample.labels, orders)
            listed = ", ".join(f"{a:.0%} with {pixels.text(r)}" for r, a in accuracy.items())
            scores = f" On {len(sample)} training pictures it scores {listed}."
            hints = fitting if len(fitting) == 1 else [hint for hint in hints if hint in fitting]
        if not hints:
            raise InputError(
                f"nothing shows what {self._path} takes for black and for white.{scores} Say so "
                "with --pixel-range=0..1, --pixel-range=0..255 or --pixel-range=-1..1"
            )
        witness = "The file" if hints[0] == imported.stated else "The earlier export"
        basis = scores or f" {witness} points to that."
        log.info(f"Taking --pixel-range={pixels.text(hints[0])}.{basis}")
        return hints[0]

    def _source(self, chosen: PixelRange | None, names: tuple[str, ...] | None) -> ModelSource:
        imported = self._imported
        if chosen and chosen != imported.taken:
            imported = import_model(self._path, chosen)
        shape, grid, prepared = imported.weights.spec.input_shape, imported.grid, None
        if grid and not chosen:
            prepared = Preprocessing.for_values(shape, grid.scale, grid.zero_point + 128)
            log.info(
                f"Its input is taken to be no picture. {prepared.description} "
                "If it is one, give --pixel-range."
            )
        return ModelSource(
            self._path,
            imported.weights,
            class_names=names,
            pixel_range=chosen,
            tflite=imported.tflite,
            values=prepared,
        )


def _origin(spec: ModelSpec) -> str | None:
    """The hash of the file that a model was imported from."""
    return spec.backbone.origin.rpartition("SHA-256")[2] if spec.backbone else None


def _range_of(earlier: Manifest) -> PixelRange | None:
    if earlier.format_version >= 3 or earlier.spec.model != "imported":
        return earlier.pixel_range
    stored = pixels.range_of(earlier.spec.graph)
    return None if stored == (0, 1) else stored  # 0 to 1 may have been a guess


def _renames(data: Dataset | None, earlier: Manifest) -> bool:
    """Whether labelled pictures name the model's classes, and otherwise than a bundle does."""
    if not data or not is_labelled(data.train) or len(data.class_names) != earlier.spec.classes:
        return False
    return len(scoring.numbers(data.class_names, earlier.class_names)) < earlier.spec.classes


def _orders(
    data: Dataset | None, names: tuple[str, ...] | None, classes: int
) -> list[conventions.Order]:
    """How the dataset's classes may lie among the model's outputs. None if they are not its own."""
    if not data or not is_labelled(data.train):
        return []
    known = scoring.numbers(data.class_names, names or ())
    if len(known) == len(data.class_names):
        return [np.array([known[name] for name in data.class_names])]
    if len(data.class_names) != classes:
        return []
    if names is None:
        return conventions.usual_orders(data.class_names, listed_first=data.kind != "folder")
    return [np.arange(classes)] if data.class_names == tuple(map(str, range(classes))) else []


def _sample(data: Dataset, macs: int) -> Split:
    return data.train.shuffled(int(np.clip(_TRIAL_MACS / (macs + 1), _LEAST_TRIED, _MOST_TRIED)))


def _logits(imported: Imported, sample: Split, tried: PixelRange | None) -> Floats:
    """As if the model had been imported with another range."""
    black, white = imported.taken
    images = (pixels.in_range(sample.floats(), tried or imported.taken) - black) / (white - black)
    return imported.weights.folded.logits(images.clip(0, 1) if imported.grid else images)
