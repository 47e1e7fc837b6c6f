"""The backbones that a search can use, and their cuts that fit the part."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product, zip_longest

from omniflex_edge.datasets import Dataset
from omniflex_edge.graph import Floats
from omniflex_edge.jobs import isolation
from omniflex_edge.models import backbones
from omniflex_edge.models.backbones import Pretrained
from omniflex_edge.models.spec import MODELS, ModelName, ModelSpec
from omniflex_edge.search.board import SLACK, Board
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.training.start import Start

_LEAST_SIDE = 48
_LEAST_TOKENS = 9
_LEAST_DEPTH = 1 / 3  # of the blocks, before which the features are little more than edges

# A head, and the share of the MACs of the deepest cut that fits under it. The likeliest come first.
_FAMILIES: tuple[tuple[ModelName, float], ...] = (
    ("omnivig", 1),
    ("hybrid", 1),
    ("omnivig", 0.85),
    ("omnivig", 0.65),
    ("flexivit", 1),
    ("hybrid", 0.75),
)


@dataclass
class BackboneCache:
    candidates: list[ModelSpec] = field(default_factory=list)
    sources: dict[str, Pretrained] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Why a backbone was left out."""
    costed: int = 0
    pruned: int = 0
    _arrays: dict[str, dict[str, Floats]] = field(default_factory=dict)

    def digest(self, spec: ModelSpec) -> str | None:
        return self.sources[spec.backbone.name].digest() if spec.backbone else None

    def start(self, spec: ModelSpec) -> Start | None:
        if spec.backbone is None:
            return None
        name, shape = spec.backbone.name, spec.input_shape
        if name not in self._arrays:
            source = self.sources[name]
            *_, whole = source.cuts(shape).values()
            self._arrays[name] = isolation.call(f"Reading {name}", source.arrays, whole, shape)
        return Start.from_backbone(spec, self._arrays[name])


def collect(choice: str | None, data: Dataset, board: Board, dropout: float) -> BackboneCache:
    """`choice` is the value of `--backbone`."""
    cache, ladders = BackboneCache(), []
    for source in _sources(choice, data):
        specs = list(_specs(source, choice is None, data, dropout))
        fitting = [spec for spec in specs if board.load(board.estimate(spec), SLACK) <= 1]
        cache.costed += len(specs)
        cache.pruned += len(specs) - len(fitting)
        found = list(dict.fromkeys(_ladder(fitting)))
        try:
            if found:
                source.fetch()
                cache.sources[source.name] = source
                ladders.append(found)
            else:
                cache.notes.append(f"No useful cut of {source.name} fits these limits.")
        except UnavailableError as error:
            cache.notes.append(f"The search went on without a backbone: {error}.")
    cache.candidates = [spec for rung in zip_longest(*ladders) for spec in rung if spec]
    return cache


def _sources(choice: str | None, data: Dataset) -> list[Pretrained]:
    height, width, channels = data.input_shape
    if choice is not None:
        return [] if choice == "none" else [backbones.find(choice)]
    if min(height, width) < _LEAST_SIDE or channels not in (1, 3):
        return []
    names = [
        name for name in backbones.NAMES if name == backbones.DEFAULT or backbones.cached(name)
    ]
    return [backbones.find(name) for name in names]


def _specs(source: Pretrained, choosy: bool, data: Dataset, dropout: float) -> Iterator[ModelSpec]:
    """Each cut under each head that can take its map, shallowest first."""
    shape = data.input_shape
    cuts = list(source.cuts(shape).values()) if source.block is None else [source.cut(shape)]
    for cut, model in product(cuts[int(len(cuts) * _LEAST_DEPTH * choosy) :], MODELS):
        with suppress(InputError):
            yield ModelSpec.create(
                model=model,
                input_shape=shape,
                classes=len(data.class_names),
                stem=(),
                heads=4 if model == "omnivig" else 1,
                dropout=dropout,
                normalized=True,
                backbone=cut,
            )


def _ladder(fitting: Sequence[ModelSpec]) -> Iterator[ModelSpec]:
    for model, share in _FAMILIES:
        own = [spec for spec in fitting if spec.model == model]
        if specs := [spec for spec in own if spec.tokens >= _LEAST_TOKENS] or own:
            macs = share * specs[-1].folded_macs.total
            yield min(specs, key=lambda spec: abs(spec.folded_macs.total - macs))
