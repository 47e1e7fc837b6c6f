"""A classifier's file with what it does not say for certain: its pixel range and class order."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from omniflex_edge.api.options import PathLike, RunOptions
from omniflex_edge.api.sources import ModelSource, pictures_for, run_saved_as, scored
from omniflex_edge.datasets import Dataset, Preprocessing, Split, class_names, scoring
from omniflex_edge.evaluation import values
from omniflex_edge.exporters.images import is_labelled
from omniflex_edge.graph import IMAGE, Floats, Network, Quantization, ops, passes
from omniflex_edge.importers import pixels
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.refusals import refusing
from omniflex_edge.importers.source import Source, probes
from omniflex_edge.models.origin import ImportedFile
from omniflex_edge.models.recognition import recognize
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import sha256
from omniflex_edge.support.progress import log
from omniflex_edge.tasks import Classify
from omniflex_edge.tasks.classify import conventions
from omniflex_edge.tasks.classify.imported import ClassifierOracle, logits_of
from omniflex_edge.tasks.model import Model

_TRIAL_MACS, _LEAST_TRIED, _MOST_TRIED = 4e9, 64, 400


def is_classifier(file: Source, has_labels: bool) -> bool:
    """Linear outputs are scores only behind a picture's shape, and one alone is a regression."""
    try:
        network, ending = logits_of(file)
    except InputError:
        return False
    shape = file.ends.inputs[0].shape
    is_map = pixels.could_be_picture(network.graph.input_shape) or (
        len(shape) == 4 and shape[3] <= 4
    )
    is_plausible = is_map and file.ends.outputs[0].size > 1
    last = network.graph.nodes[-1].op
    return bool(ending) or has_labels or (is_plausible and not isinstance(last, ops.Table))


class ModelFile:
    def __init__(
        self,
        path: Path,
        file: Source,
        pixel_range: PixelRange | None,
        names: PathLike | Sequence[str] | None,
    ) -> None:
        self._range = pixel_range
        self._path, self._file = path, file
        with refusing(path):
            self._network, self._ending = logits_of(self._file)
        graph = self._network.graph
        self._shape, self._classes = graph.input_shape, graph.shapes[graph.output][2]
        self._held = self._network.quantization.get(IMAGE)
        self._values = self._held
        """How an input that is no picture becomes bytes."""
        if pixel_range:
            pixels.checked(pixel_range, self._shape)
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

    def settle(
        self,
        dataset: PathLike | None,
        options: RunOptions,
        earlier: Manifest | None,
        trust: bool,
        calibration: PathLike | None = None,
    ) -> tuple[ModelSource, Dataset]:
        """`earlier` is the bundle that is exported into. With `trust`, given names always stand."""
        if self.source.stored:
            return self.source, self.source.calibrated_on(
                calibration
            ) if calibration else self.source.dataset(dataset, options)
        if calibration and not (self._held or self._range):
            self._look_at(Path(calibration))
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
        if calibration:
            return source, source.calibrated_on(calibration)
        return source, scored(source, data) if data else source.dataset(None, options)

    def _look_at(self, calibration: Path) -> None:
        """Real inputs show a picture's range, or else how to round values that are none."""
        given = values.read(calibration, self._file.ends, _MOST_TRIED)
        seen = Quantization.covering(float(given.min()), float(given.max()))
        self._stated = self._stated or pixels.range_around(seen, self._shape)
        self._values = None if self._stated else seen

    def _choose_range(
        self,
        sample: Split | None,
        orders: list[conventions.Order],
        kept: PixelRange | None,
        data: Dataset | None,
    ) -> PixelRange | None:
        """None for a model whose input is no picture."""
        has_pictures = (self._held and self._shape[2] == 3) or (
            data is not None and data.kind != "npz"
        )
        if (
            self._values
            and not self._stated
            and not (has_pictures and pixels.could_be_picture(self._shape))
        ):
            return None
        hints, scores = [hint for hint in (self._stated, kept) if hint], ""
        if sample:
            is_torchvision = self._file.ends.inputs[0].layout == "chw" and self._shape[2] == 3
            logits = {
                each: self._logits(sample, each)
                for each in (*hints, *pixels.USUAL, *[pixels.IMAGENET] * is_torchvision)
            }
            fitting, accuracy = conventions.fitting_ranges(logits, sample.labels, orders)
            listed = ", ".join(
                f"{a:.0%} with {pixels.flags(r).removeprefix('--pixel-range=')}"
                for r, a in accuracy.items()
            )
            scores = f" On {len(sample)} training pictures it scores {listed}."
            hints = fitting if len(fitting) == 1 else [hint for hint in hints if hint in fitting]
        if not hints:
            raise pixels.unknown_range(self._path, scores)
        witness = "The file" if hints[0] == self._stated else "The earlier export"
        basis = scores or f" {witness} points to that."
        log.info(f"Taking {pixels.flags(hints[0])}.{basis}")
        return hints[0]

    def _logits(self, sample: Split, tried: PixelRange | None) -> Floats:
        return passes.fold(self._taking(tried)).predict(sample.floats())

    def _taking(self, chosen: PixelRange | None) -> Network:
        """Without a range, an input byte is an int8 file's own input plus 128."""
        return pixels.taking_pixels(self._network, chosen or cast(Quantization, self._values).span)

    def _source(self, chosen: PixelRange | None, names: tuple[str, ...] | None) -> ModelSource:
        file, held, shape, network = self._file, self._held, self._shape, self._taking(chosen)
        prepared, content, (end,) = Preprocessing.for_shape(shape), file.tflite, file.ends.inputs
        if self._values and not chosen:
            prepared = Preprocessing.for_values(
                shape, self._values.scale, self._values.zero_point + 128
            )
        taken = chosen or cast(Quantization, self._values).span
        if held and content and (end.layout == "chw" or not pixels.is_plain(held, taken)):
            from omniflex_edge.importers.tflite.pixel_input import with_pixel_input

            with refusing(self._path):
                content = with_pixel_input(content, taken, held, end)
        task = Classify(
            class_names=names or tuple(map(str, range(self._classes))), preprocessing=prepared
        )
        if not held and (weights := recognize(network, file.dropout, probes(shape))):
            return ModelSource(self._path, Model.trained(weights, task))
        origin = ImportedFile.of(
            self._path, file, network.graph, pixel_range=chosen, classes=self._classes
        )
        oracle = (
            ClassifierOracle(file.oracle, end, taken, self._ending)
            if file.oracle and not content
            else None
        )
        return ModelSource(
            self._path, Model.imported(network, task, origin), tflite=content, oracle=oracle
        )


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
