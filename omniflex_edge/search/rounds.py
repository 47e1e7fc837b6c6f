"""The rounds of a search: how many candidates each takes, and how long it trains them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from omniflex_edge.datasets import Dataset
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.search.results import AttentionVerdict, Trial
from omniflex_edge.training.options import TrainOptions, choose_recipe

_OVERHEAD_MACS = 1e6  # what an image costs to train on besides its own MACs
_MOST_EPOCHS = 12  # each ends in a pass over the validation images, and a checkpoint


@dataclass(frozen=True)
class Round:
    number: int
    survivors: float
    """The share of all candidates that it trains, or with 0 the two finalists."""
    macs: float
    """Images times MACs per image that one training may cost."""
    passes: int
    steps: int
    """A training goes no further than the longer of `passes` and `steps`."""
    validation_images: int
    time_share: float
    """Of the time that is left when it starts."""

    def size(self, candidates: int) -> int:
        return max(math.ceil(candidates * self.survivors), FINALISTS)


FINALISTS = 2
ROUNDS = (
    Round(1, 1, macs=8e10, passes=8, steps=200, validation_images=2000, time_share=0.3),
    Round(2, 1 / 4, macs=3e11, passes=30, steps=600, validation_images=10_000, time_share=0.25),
    Round(3, 0, macs=2.4e12, passes=120, steps=1800, validation_images=10_000, time_share=1),
)


def recipe_for(
    round: Round, specs: Sequence[ModelSpec], data: Dataset, seed: int, effort: float, mirror: bool
) -> Recipe:
    """The tuned recipe at this round's length. All of a round's models see the same images."""
    tuned, count = choose_recipe(data, TrainOptions(seed=seed, recipe="tuned")), len(data.train)
    affordable = round.macs / (max(spec.folded_macs.total for spec in specs) + _OVERHEAD_MACS)
    images = effort * min(affordable, max(round.passes * count, round.steps * tuned.batch_size))
    batches = math.ceil(images / tuned.batch_size)
    # With many epochs and few validation images, the best epoch would be the luckiest one.
    epochs = max(min(int(images / count), batches // 250, _MOST_EPOCHS), 1)
    epoch_images = batches // epochs * tuned.batch_size
    return tuned.model_copy(
        update={"epochs": epochs, "epoch_images": epoch_images, "mirror": mirror}
    )


def planned_steps(recipe: Recipe) -> int:
    assert recipe.epoch_images
    return recipe.epochs * recipe.epoch_images // recipe.batch_size


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Best first. A later round beats an earlier one, whose leader may just have been lucky."""
    return sorted(
        trials, key=lambda t: (-t.round, -t.validation_accuracy, t.validation_loss, t.key)
    )


def promotion_order(trials: Sequence[Trial]) -> list[Trial]:
    """Each candidate's last trial, best first, but with the best of the other kind second.

    Attention can be slow to start, and only equal training can tell whether it pays.
    """
    last: dict[ModelSpec, Trial] = {}
    for trial in ranked(trials):
        last.setdefault(trial.spec, trial)
    order = list(last.values())
    rivals = [t for t in order if t.spec.has_attention != order[0].spec.has_attention][:1]
    return order[:1] + rivals + [trial for trial in order[1:] if trial not in rivals]


def compare_attention(trials: Sequence[Trial]) -> AttentionVerdict | None:
    for round in reversed(ROUNDS):
        best = {t.spec.has_attention: t for t in ranked(trials)[::-1] if t.round == round.number}
        if len(best) == 2:
            attending, plain = best[True].validation_accuracy, best[False].validation_accuracy
            variance = sum(score * (100 - score) for score in (attending, plain))
            noise = math.sqrt(variance / best[True].validation_images)
            return AttentionVerdict(
                round=round.number,
                accuracy_with=attending,
                accuracy_without=plain,
                noise=noise,
                verdict="pays" if attending - plain > noise else "does not pay",
            )
    return None
