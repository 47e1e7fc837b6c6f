"""The trainings of a study of variants: every combination of its options, and their baselines."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from omniflex_edge.datasets import Dataset
from omniflex_edge.graph import Floats
from omniflex_edge.jobs import isolation
from omniflex_edge.models import backbones
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.studies.findings import Variant
from omniflex_edge.studies.grid import Training
from omniflex_edge.support.errors import InputError
from omniflex_edge.training.options import TrainOptions
from omniflex_edge.training.start import Start

MAX_VARIANTS = 64


def combinations(values: Mapping[str, Sequence[Any]]) -> list[TrainOptions]:
    """One value of each option, in every way. There are none if no option has a value."""
    given = {name: each for name, each in values.items() if each}
    found = list(itertools.islice(itertools.product(*given.values()), MAX_VARIANTS + 1))
    if len(found) > MAX_VARIANTS:
        raise InputError(f"these options combine to more than {MAX_VARIANTS} variants")
    return [TrainOptions(**dict(zip(given, one, strict=True))) for one in found if given]


def plan(
    datasets: Sequence[Dataset],
    models: Sequence[str],
    variants: Sequence[TrainOptions],
    seeds: Sequence[int],
    epochs: int | None,
) -> list[Training]:
    """A whole seed at a time, so that pairs come early."""
    found: dict[str, Training] = {}
    for dataset in datasets:
        planner = _Planner(dataset)
        for seed, options, model in itertools.product(seeds, variants, models):
            for training in planner.pair(model, replace(options, seed=seed, epochs=epochs)):
                found.setdefault(training.key, training)
    return list(found.values())


class _Planner:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._source = cache(backbones.find)
        self._arrays = cache(self._read)

    def pair(self, model: str, options: TrainOptions) -> Iterator[Training]:
        """A variant, after the hybrid that it is compared with.

        That is the paper's hybrid on the same stem or backbone. If the variant is that very
        model, it is the paper's hybrid on the paper's stem.
        """
        plain = TrainOptions(seed=options.seed, epochs=options.epochs)
        trunk = replace(plain, stem=options.stem, width=options.width, backbone=options.backbone)
        paper, same_trunk = (self._training("hybrid", each) for each in (plain, trunk))
        flags = _trunk_flags(same_trunk.spec, paper.spec)

        def named(training: Training, name: str, baseline: str) -> Training:
            if name == training.spec.model:
                return training
            variant = Variant(name=name, baseline=baseline, grid_epochs=paper.recipe.epochs)
            return replace(training, variant=variant)

        own = self._training(model, options)
        if own.key == same_trunk.key:
            yield paper
        yield named(same_trunk, f"hybrid{flags}", "hybrid")
        if own.key != same_trunk.key:
            name = f"{model}{flags}{own.spec.variant_text}{' --matched' * options.matched}"
            yield named(own, name, f"hybrid{flags}")

    def _training(self, model: str, options: TrainOptions) -> Training:
        if (name := options.backbone) is None:
            return Training.of(model, self._dataset, options)
        found = Training.of(model, self._dataset, options, self._source(name))
        return replace(found, start=lambda: Start.from_backbone(found.spec, self._arrays(name)))

    def _read(self, name: str) -> dict[str, Floats]:
        source, shape = self._source(name), self._dataset.input_shape
        return isolation.call("TensorFlow", source.arrays, source.cut(shape), shape)


def _trunk_flags(spec: ModelSpec, paper: ModelSpec) -> str:
    backbone = f" --backbone {spec.backbone}" * bool(spec.backbone)
    own_stem = spec.stem if spec.backbone else spec.stem != paper.stem
    return backbone + f" --stem {spec.stem_text}" * bool(own_stem)
