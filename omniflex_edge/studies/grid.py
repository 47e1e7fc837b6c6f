"""The trainings that a study asks for, and how long they will take."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from omniflex_edge.datasets import Dataset
from omniflex_edge.models import paper
from omniflex_edge.studies import noise
from omniflex_edge.studies.findings import Variant
from omniflex_edge.training.options import TrainOptions
from omniflex_edge.training.plan import Plan

# What training on one image costs one core of a server CPU, roughly.
_SECONDS_PER_MAC, _SECONDS_PER_FEATURE, _SECONDS_PER_IMAGE = 1.1e-10, 1.5e-8, 3e-5


@dataclass(frozen=True, eq=False)
class Training(Plan):
    note: str = ""
    variant: Variant | None = None

    @property
    def model_name(self) -> str:
        return self.variant.name if self.variant else self.spec.model

    @property
    def name(self) -> str:
        return f"{self.model_name} on {self.dataset.name}, seed {self.recipe.seed}{self.note}"

    @property
    def reproduction(self) -> bool:
        setup = self.dataset.setup
        return bool(setup and self.dataset.as_published and self.recipe.epochs == setup.epochs)

    @cached_property
    def for_noise(self) -> "Training":
        """The paper's noise study trains its digits models longer. Elsewhere the grid's serve."""
        if not (self.reproduction and self.dataset.name == "digits"):
            return self
        recipe = self.recipe.model_copy(update={"epochs": noise.PAPER_EPOCHS})
        return dataclasses.replace(self, recipe=recipe, note=f", {recipe.epochs} epochs for noise")

    @property
    def epoch_seconds(self) -> float:
        """An estimate for one CPU core."""
        spec = self.spec
        return len(self.dataset.train) * (
            _SECONDS_PER_MAC * spec.folded_macs.total
            + _SECONDS_PER_FEATURE * spec.tokens * spec.width
            + _SECONDS_PER_IMAGE
        )


def plan(
    datasets: Sequence[Dataset], models: Sequence[str], seeds: Sequence[int], epochs: int | None
) -> list[Training]:
    """Dataset by dataset, and within one a whole seed at a time, so that pairs come early."""
    return [
        Training.of(model, dataset, TrainOptions(seed=seed, epochs=epochs))
        for dataset in datasets
        for seed in seeds
        for model in models
    ]


def published_seconds(names: Sequence[str], models: Sequence[str], seeds: int) -> float:
    """What the paper's T4 took to train these of its datasets."""
    return seeds * sum(paper.results()[name, model].train_s for name in names for model in models)
