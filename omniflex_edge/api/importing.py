"""A model file with what it does not say for certain: its pixel range, and its classes' order."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from omniflex_edge.api.options import PathLike, RunOptions
from omniflex_edge.api.reading import parse_pixel_range
from omniflex_edge.api.sources import ModelSource, pictures_for, run_saved_as, scored
from omniflex_edge.datasets import Dataset, Preprocessing, Split, class_names, scoring
from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.graph import IMAGE, Floats, Network, Quantization, passes
from omniflex_edge.importers import pixels
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.refusals import printable, refusing
from omniflex_edge.importers.source import Source, probes
from omniflex_edge.models.origin import ImportedFile
from omniflex_edge.models.recognition import recognize
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import sha256
from omniflex_edge.support.progress import log
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.classify import conventions
from omniflex_edge.tasks.classify.imported import logits_of
from omniflex_edge.tasks.model import Model

_TRIAL_MACS, _LEAST_TRIED, _MOST_TRIED = 4e9, 64, 400


class ModelFile:
    def __init__(
        self,
        path: Path,
        file: Source,
        pixel_range: str | PixelRange | None,
        names: PathLike | Sequence[str] | None,
    ) -> None:
        self._range = None if pixel_range is None else parse_pixel_range(pixel_range)
        self._path, self._file = path, file
        with refusing(path):
            self._network = logits_of(self._file)
        graph = self._network.graph
        self._shape, self._classes = graph.input_shape, graph.shapes[graph.output][2]
        self._held = self._network.quantization.get(IMAGE)
        self._names = None if names is None else class_names.read(names, self._classes)
        self._stated = self._file.pixel_range
        self.source = self._source(
            self._range or self._stated or (None if self._held else (0, 1)), self._names
        )
        """As it stands before `settle`."""
        if not self.source.is_imported:
            self._stated = self._stated or (0, 1)  # as the paper trains its models
        if not self._names and (run := run_saved_as(path, self.source.model)):
            self.source = ModelSource.of_run(run)
        log.info(f"Imported {path}; {self._file.proof}.")

    def settle(
        self, dataset: PathLike | None, options: RunOptions, earlier: Manifest | None, trust: bool
    ) -> tuple[ModelSource, Dataset]:
        """`earlier` is the bundle that is exported into. With `trust`, given names always stand."""
        if self.source.stored:
            return self.source, self.source.dataset(dataset, options)
        data = None if dataset is None else pictures_for(self.source, dataset, options)
        names, kept_range, is_same = self._names, None, False
        if earlier and (earlier.spec.input_shape, earlier.spec.classes) == (
            self._shape,
            self._classes,
        ):
            if isinstance(old := earlier.spec, ImportedFile):
                is_same = old.sha256 == sha256(self._path)
                kept_range = None if old.range_is_guess else old.pixel_range
            else:
                is_same = earlier.weights_digest == self.source.model.digest
            if names is None and earlier.has_names and (is_same or not _renames(data, earlier)):
                names = earlier.class_names
        orders = _orders(data, names, self._classes)
        given = self._range or (kept_range if is_same else None)
        sample = _sample(data, sum(self._network.graph.macs.values())) if data and orders else None
        chosen = given or self._choose_range(sample, orders, kept_range, data)
        if sample and data:
            logits = self._logits(sample, chosen)
            order, is_usual = conventions.best_order(logits, sample.labels, orders)
            if not is_usual and not (trust and names):
                raise conventions.other_order(data.class_names, order, names or ())
            names = names or conventions.ordered(data.class_names, order, ())
        source = self._source(chosen, names)
        if not chosen:
            log.info(
                f"Its input is taken to be no picture. {source.prepared.description} "
                "If it is one, give --pixel-range."
            )
        return source, scored(source, data) if data else source.dataset(None, options)

    def _choose_range(
        self,
        sample: Split | None,
        orders: list[conventions.Order],
        kept: PixelRange | None,
        data: Dataset | None,
    ) -> PixelRange | None:
        """None for an int8 model whose input is no picture."""
        has_pictures = self._shape[2] == 3 or (data is not None and data.kind != "npz")
        if (
            self._held
            and not self._stated
            and not (has_pictures and pixels.could_be_picture(self._shape))
        ):
            return None
        hints, scores = [hint for hint in (self._stated, kept) if hint], ""
        if sample:
            logits = {each: self._logits(sample, each) for each in (*hints, *pixels.USUAL)}
            fitting, accuracy = conventions.fitting_ranges(logits, sample.labels, orders)
            listed = ", ".join(f"{a:.0%} with {pixels.text(r)}" for r, a in accuracy.items())
            scores = f" On {len(sample)} training pictures it scores {listed}."
            hints = fitting if len(fitting) == 1 else [hint for hint in hints if hint in fitting]
        if not hints:
            raise InputError(
                f"nothing shows what {self._path} takes for black and for white.{scores} Say so "
                "with --pixel-range=0..1, --pixel-range=0..255 or --pixel-range=-1..1"
            )
        witness = "The file" if hints[0] == self._stated else "The earlier export"
        basis = scores or f" {witness} points to that."
        log.info(f"Taking --pixel-range={pixels.text(hints[0])}.{basis}")
        return hints[0]

    def _logits(self, sample: Split, tried: PixelRange | None) -> Floats:
        return passes.fold(self._taking(tried)).predict(sample.floats())

    def _taking(self, chosen: PixelRange | None) -> Network:
        """Without a range, an input byte is an int8 file's own input plus 128."""
        return pixels.taking_pixels(self._network, chosen or cast(Quantization, self._held).span)

    def _source(self, chosen: PixelRange | None, names: tuple[str, ...] | None) -> ModelSource:
        file, held, shape, network = self._file, self._held, self._shape, self._taking(chosen)
        prepared, content = Preprocessing.for_shape(shape), file.content
        if held and not chosen:
            prepared = Preprocessing.for_values(shape, held.scale, held.zero_point + 128)
        elif held and chosen and content and not pixels.is_plain(held, chosen):
            from omniflex_edge.importers.tflite.pixel_input import with_pixel_input

            with refusing(self._path):
                content = with_pixel_input(content, chosen)
        names = names or tuple(map(str, range(self._classes)))
        task = Classify(class_names=names, preprocessing=prepared)
        if not held and (weights := recognize(network, file.dropout, probes(shape))):
            return ModelSource(self._path, Model.trained(weights, task))
        origin = ImportedFile(
            file=printable(self._path.name),
            sha256=sha256(self._path),
            format=file.format,
            pixel_range=chosen,
            input_shape=shape,
            classes=self._classes,
            graph=network.graph,
        )
        return ModelSource(self._path, Model.imported(network, task, origin), tflite=content)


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
