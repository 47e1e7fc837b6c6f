"""The candidates: a few plans for a stem, each made as wide as the part allows.

Accuracy grows with width, so the widths of a plan need no training to choose between. The cost
model picks one, and training then compares plans, models, heads and position bias.
"""

import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from omniflex_edge.models.limits import MAX_WIDTH
from omniflex_edge.models.spec import ModelName, ModelSpec, Shape
from omniflex_edge.models.stem import StemLayer
from omniflex_edge.search.board import SLACK, Board
from omniflex_edge.search.results import Footprint, Miss

Plan = Literal["short", "coarse", "deep", "mixed", "detailed", "deepest", "patches", "single"]

AFFORDABLE_MACS = 8e6
"""A larger model would see too few images in the default work to beat a smaller one."""

_FINE_TOKENS = 64
_GROWTH = 1.75  # of the channels, each time the map's side is halved
_SCALES = [4 * 1.04**step for step in range(-60, 108)]


class Family(NamedTuple):
    """A model but for its channel counts."""

    model: ModelName
    plan: Plan
    heads: int = 4
    position: bool = True
    share: float = 1.0
    """Of the MACs of its widest form that fits. On few images a smaller model may do better."""
    keep: bool = False
    """Whether its map is twice as fine, and attention keeps a quarter of that."""


# The likeliest winners come first, since a short time limit ends the list early.
_FIRST = (
    Family("omnivig", "mixed"),
    Family("hybrid", "mixed", heads=2),
    Family("omnivig", "short"),
    Family("omnivig", "coarse"),
    Family("omnivig", "deep"),
    Family("hybrid", "short", heads=1),
    Family("omnivig", "detailed"),
    Family("hybrid", "short", heads=2, keep=True),
    Family("flexivit", "mixed", heads=2),
    Family("omnivig", "deepest", position=False),
    Family("omnivig", "short", position=False),
    Family("omnivig", "mixed", share=1 / 3),
    Family("hybrid", "deep", heads=1, position=False),
    Family("flexivit", "short", heads=4),
    Family("omnivig", "patches"),
    Family("omnivig", "short", share=1 / 8),
)


@dataclass(frozen=True)
class Space:
    candidates: tuple[ModelSpec, ...]
    costed: int
    pruned: int
    """How many of the shapes that were costed are over the limits."""
    closest: Miss | None
    """The one of those that is least over."""

    @classmethod
    def of(
        cls, chosen: Iterable[ModelSpec], costs: dict[ModelSpec, Footprint], board: Board
    ) -> "Space":
        misses = [miss for spec, cost in costs.items() if (miss := board.miss(spec, cost))]
        closest = min(misses, key=lambda miss: board.load(miss.cost), default=None)
        return cls(tuple(chosen), len(costs), len(misses), closest)


def explore(
    shape: Shape, classes: int, board: Board, count: int, effort: float, dropout: float = 0.0
) -> Space:
    """Up to `count` different models that fit, by the estimate of their cost."""
    costs: dict[ModelSpec, Footprint] = {}

    def fits(spec: ModelSpec, slack: float) -> bool:
        if spec not in costs:
            costs[spec] = board.estimate(spec)
        return board.load(costs[spec], slack) <= 1

    def widest(family: Family) -> ModelSpec | None:
        def build(scale: float) -> ModelSpec:
            return _spec(family, scale, shape, classes, dropout)

        def last_within(macs: float) -> ModelSpec:
            def over(scale: float) -> bool:
                spec = build(scale)
                return spec.folded_macs.total > macs or not fits(spec, SLACK)

            return build(_SCALES[max(bisect_left(_SCALES, True, key=over) - 1, 0)])

        # The narrowest form gets no slack: better to let emulation refuse it than to find nothing.
        if not fits(narrowest := build(_SCALES[0]), 0):
            return None
        spec = last_within(max(AFFORDABLE_MACS * max(effort, 1), 4 * narrowest.folded_macs.total))
        return spec if family.share == 1 else last_within(spec.folded_macs.total * family.share)

    chosen: dict[ModelSpec, None] = {}
    for family in _families():
        if len(chosen) < count and (spec := widest(family)):
            chosen[spec] = None
    return Space.of(chosen, costs, board)


def _families() -> Iterator[Family]:
    yield from _FIRST
    kinds: list[tuple[ModelName, int]] = [("omnivig", 4)]
    kinds += itertools.product(("hybrid", "flexivit"), (1, 2, 4))
    for share in (1, 1 / 3):
        rest = [
            Family(model, plan, heads, position, share)
            for (model, heads), plan, position in itertools.product(
                kinds, get_args(Plan), (True, False)
            )
        ]
        random.Random(0).shuffle(rest)
        yield from rest


def strides(plan: Plan, shape: Shape) -> list[int]:
    """Each plan ends on the fine map, of at most 64 tokens, or on one of half its side."""
    halvings = next(
        n
        for n in itertools.count()
        if math.ceil(shape[0] / 2**n) * math.ceil(shape[1] / 2**n) <= _FINE_TOKENS
    )
    down = [4, *[2] * (halvings - 2)] if halvings > 3 else [2] * halvings or [1]
    plans = {
        "short": [*down, 1],
        "coarse": [*down, 2, 1],
        "mixed": [*down, 1, 2],
        "deep": [*down[:-1], 1, down[-1], 1],
        "detailed": [1, *down, 2],
        "deepest": [*down, 1, 2, 1],
        "patches": [4, *[2] * (halvings - 1), 1] if halvings > 1 else [2, 2],
        "single": [min(2 ** (halvings + 1), 16)],
    }
    return plans[plan]


def _spec(family: Family, scale: float, shape: Shape, classes: int, dropout: float) -> ModelSpec:
    steps, stem = strides(family.plan, shape), []
    if family.keep and max(steps) > 1:
        steps[-2] //= 2
    rows, columns = (math.ceil(side / math.prod(steps)) for side in shape[:2])
    for index, stride in enumerate(steps):
        channels = scale * _GROWTH ** math.log2(math.prod(steps[1 : index + 1]))
        if index == len(steps) - 1:
            # Pooling makes a wide last layer cheap, but attention pays for the width squared.
            channels *= 1.5 if family.model == "omnivig" else 0.75
        # The kernels work on four channels at once, so fewer would cost the same.
        unit = 4 if channels < 48 else 8
        stem.append(
            StemLayer(
                channels=min(max(round(channels / unit), 1) * unit, MAX_WIDTH),
                kernel=max(3, stride + (stride == 4 and family.plan != "single")),
                stride=stride,
            )
        )
    return ModelSpec.create(
        model=family.model,
        input_shape=shape,
        classes=classes,
        stem=stem,
        heads=family.heads,
        position=family.position,
        dropout=dropout,
        normalized=True,
        keep=math.ceil(rows * columns / 4) if family.keep else None,
    )
