"""A training to do: its data, model, recipe and first weights, and the name of its run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from omniflex_edge.datasets import Dataset
from omniflex_edge.models.backbones import Pretrained
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.training.options import (
    TrainOptions,
    choose_recipe,
    choose_spec,
    fine_tuning,
    run_key,
)
from omniflex_edge.training.start import Start


@dataclass(frozen=True, eq=False)
class Plan:
    dataset: Dataset
    spec: ModelSpec
    recipe: Recipe
    start: Callable[[], Start] | None = None
    """Called only if there is something to train, since it may load TensorFlow."""

    @classmethod
    def of(
        cls, model: str, data: Dataset, options: TrainOptions, source: Pretrained | None = None
    ) -> Self:
        """`source` is the backbone that the options name."""
        recipe = choose_recipe(data, options)
        if source is None:
            return cls(data, choose_spec(model, data, options), recipe)
        shape = data.input_shape
        cut = source.cut_for_cells(shape) if data.kind == "boxes" else source.cut(shape)
        spec = choose_spec(model, data, options, cut)
        recipe = fine_tuning(recipe, spec, source.digest(), options.epochs)
        return cls(data, spec, recipe, lambda: Start.from_backbone(spec, source.arrays(cut, shape)))

    @cached_property
    def key(self) -> str:
        return run_key(self.spec, self.recipe, self.dataset)

    @property
    def folder(self) -> str:
        return f"{self.spec.model}-{self.dataset.name}-{self.key[:10]}"
