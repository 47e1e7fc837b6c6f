"""The search for a detector, whose candidates also differ in their input size and their cells."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from omniflex_edge.datasets import Dataset
from omniflex_edge.datasets.boxes import BoxedPictures
from omniflex_edge.models import backbones, cells
from omniflex_edge.models.backbones import Pretrained
from omniflex_edge.models.spec import ModelName, ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.search import ranking
from omniflex_edge.search.board import SLACK, Board
from omniflex_edge.search.halving import Search
from omniflex_edge.search.pretrained import BackboneCache
from omniflex_edge.search.results import Footprint, Trial
from omniflex_edge.search.space import Space
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.training import sizing
from omniflex_edge.training.sizing import Size

CANDIDATES = 5
AFFORDABLE_MACS = 30e6
"""A larger model would see too few pictures in the default work, so only small objects get one."""
_DEPTHS = (1.0, 0.82, 0.64, 0.46, 0.28)


class Family(NamedTuple):
    """A detector but for its input size, which is the largest that fits."""

    model: ModelName
    depth: float
    """Its share of the backbone's usual blocks, or of the stem's usual channels."""
    width: int = cells.USUAL_WIDTH
    finer: float = 1
    """How many times finer its cells are than the objects ask for."""


# The likeliest winners come first, since a short time limit ends the list early.
_FAMILIES = (
    Family("plain", 0.64),
    Family("plain", 1.0),
    Family("omnivig", 0.64),
    Family("plain", 0.46, 32),
    Family("hybrid", 0.64, 32),
    Family("plain", 0.64, 24, 2),
    Family("plain", 0.82),
    Family("plain", 0.82, finer=0.5),
    Family("omnivig", 1.0),
    Family("flexivit", 0.64, 32),
    Family("plain", 0.28, 16),
)


@dataclass
class DetectorSearch(Search):
    """`data` holds the pictures at a small size, and `data_for` at a candidate's."""

    pictures: BoxedPictures
    _resized: dict[tuple[int, ...], Dataset] = field(default_factory=dict)

    def data_for(self, spec: ModelSpec) -> Dataset:
        if (shape := spec.input_shape) not in self._resized:
            self._resized[shape] = self.pictures.resized(self.data, shape)
        return self._resized[shape]

    def promoted(self, trials: Sequence[Trial]) -> list[Trial]:
        """Attention has no place kept for it: docs/detection.md has what it gains."""
        return ranking.ranked(trials)

    def _mirror(self, leader: Trial | None) -> bool:
        return bool(self.settings.mirror)


def explore(
    data: Dataset,
    sizes: Sequence[Size],
    count: int,
    effort: float,
    backbone: str | None,
    board: Board,
) -> tuple[Space, BackboneCache]:
    """Up to `count` detectors that fit. They have stems only if no backbone can be used."""
    costs: dict[ModelSpec, Footprint] = {}
    stride_at = cache(partial(sizing.stride, data.train))

    def fits(spec: ModelSpec) -> bool:
        if spec not in costs:
            costs[spec] = board.estimate(spec)
        return board.load(costs[spec], SLACK) <= 1

    def largest(source: Pretrained | None, family: Family) -> ModelSpec | None:
        build = cache(lambda size: _spec(data, source, family, size, stride_at(size)))
        return _largest(data, sizes, build, fits, AFFORDABLE_MACS * max(effort, 1))

    def fitting(source: Pretrained | None) -> tuple[ModelSpec, ...]:
        chosen: dict[ModelSpec, None] = {}
        for family in _FAMILIES:
            lighter = (family._replace(depth=depth) for depth in _DEPTHS if depth <= family.depth)
            specs = (largest(source, each) for each in lighter)
            if len(chosen) < count and (spec := next(filter(None, specs), None)):
                chosen[spec] = None
        return tuple(chosen)

    found, starts = tuple[ModelSpec, ...](), BackboneCache()
    if backbone != "none":
        source = backbones.find(backbone or backbones.DEFAULT)
        try:
            if found := fitting(source):
                source.fetch()
                starts.sources[source.name] = source
            else:
                starts.notes.append(f"No cut of {source.name} fits these limits.")
        except UnavailableError as error:
            found = ()
            starts.notes.append(f"The search went on without a backbone: {error}.")
    found = found or fitting(None)
    starts.notes += _warnings(data, found)
    return Space.of(found, costs, board), starts


def _largest(
    data: Dataset,
    sizes: Sequence[Size],
    build: Callable[[Size], ModelSpec | None],
    fits: Callable[[ModelSpec], bool],
    most_macs: float,
) -> ModelSpec | None:
    def is_over(at: int) -> bool:
        if not (spec := build(sizes[at])):
            return True
        is_fair = at and sizing.smallest_class(data.train, sizes[at - 1])[1] >= sizing.FAIR_PIXELS
        return bool(is_fair and spec.folded_macs.total > most_macs) or not fits(spec)

    first_over = bisect_left(range(len(sizes)), True, key=is_over)
    # A larger input may need fewer cells, and so fit again.
    beyond = range(min(first_over + 3, len(sizes) - 1), max(first_over - 2, -1), -1)
    return next((build(sizes[at]) for at in beyond if not is_over(at)), None)


def _spec(
    data: Dataset, source: Pretrained | None, family: Family, size: Size, stride: int
) -> ModelSpec | None:
    shape = (*size, data.preprocessing.shape[2])
    cut = source and source.cut_for_cells(shape, family.depth)
    try:
        return ModelSpec.create(
            model=family.model,
            input_shape=shape,
            classes=len(data.class_names),
            stem=() if cut else parse_stem(cells.stem(family.depth)),
            heads=1 if family.model in ("hybrid", "flexivit") else 4,
            normalized=True,
            backbone=cut,
            cells=cells.Cells(stride=max(int(stride / family.finer), 4), width=family.width),
        )
    except InputError:
        return None


def _warnings(data: Dataset, found: Sequence[ModelSpec]) -> Iterator[str]:
    if found:
        finest = max(found, key=lambda spec: (spec.input_shape, spec.tokens))
        size, cure = finest.input_shape[:2], "raise the limits or --size"
        yield from sizing.warnings(data, size, finest.stride, "any model that fits", cure)
