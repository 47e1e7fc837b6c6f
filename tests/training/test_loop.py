import dataclasses
import itertools

import numpy as np
import pytest

from omniflex_edge.models import paper
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.weights import Weights
from omniflex_edge.store.checkpoints import Checkpoint
from omniflex_edge.training import loop
from omniflex_edge.training.augment import augment
from omniflex_edge.training.options import TrainOptions, choose_recipe, choose_spec


@pytest.fixture(scope="module")
def small(digits):
    return dataclasses.replace(digits, train=digits.train[:200], test=digits.test[:40])


def train(dataset, resume=None, on_epoch=None, **changes):
    options = TrainOptions(**{"epochs": 3, "stem": "8x3s2"} | changes)
    spec = choose_spec("hybrid", dataset, options).model_copy(update={"dropout": 0.2})
    return loop.train(spec, choose_recipe(dataset, options), dataset, resume, on_epoch)


def test_a_seed_repeats_a_training_and_a_resumed_one_ends_the_same(small, tmp_path):
    def keep_first(checkpoint):
        if len(checkpoint.history) == 1:
            checkpoint.save(tmp_path / "checkpoint.npz")

    unbroken, _ = train(small, on_epoch=keep_first, recipe="tuned")
    resumed, _ = train(small, Checkpoint.load(tmp_path / "checkpoint.npz"), recipe="tuned")
    other, _ = train(small, recipe="tuned", seed=1)
    assert unbroken.weights_digest == resumed.weights_digest
    assert other.weights_digest != unbroken.weights_digest


def test_a_damaged_checkpoint_is_not_used(tmp_path):
    (tmp_path / "checkpoint.npz").write_bytes(b"PK\x03\x04 cut short")
    assert Checkpoint.load(tmp_path / "checkpoint.npz") is None


def test_the_papers_recipe_is_the_default_and_leaves_images_alone(digits):
    recipe = choose_recipe(digits, TrainOptions())
    assert (recipe.name, recipe.epochs, recipe.batch_size) == ("paper", 30, 32)
    images = digits.train[:16].floats()
    np.testing.assert_array_equal(augment(images, recipe, np.random.default_rng(0)), images)


class Recorder:
    """Stands in for a trainer. After epoch n it gets `scores[n]` per cent of the images right."""

    def __init__(self, spec, scores=()):
        self.spec, self.scores, self.rates, self.labels = spec, iter(scores), [], []

    def learn(self, batch, recipe, rate, rng):
        self.rates.append(rate)
        self.labels += batch.labels.tolist()
        return 1.0, 1

    def logits(self, split):
        wrong = np.arange(len(split)) >= next(self.scores) * len(split) / 100
        return np.eye(10)[(split.labels + wrong) % 10]

    def weights(self):
        return Weights.random(self.spec)

    def assign(self, weights):
        pass


SPEC = paper.SETUPS["digits"].spec("omnivig")
RECIPE = Recipe(name="tuned", epochs=4, batch_size=8, learning_rate=1, seed=0, epoch_images=800)


@pytest.mark.parametrize(("deadline", "least", "most"), [(1e9, 400, 400), (100, 80, 100)])
def test_a_deadline_shortens_a_training_but_not_its_schedule(
    small, monkeypatch, deadline, least, most
):
    ticks = itertools.count()
    monkeypatch.setattr(loop, "time", type("Time", (), {"perf_counter": lambda: next(ticks)}))
    trainer = Recorder(SPEC)
    loop.run_epochs(trainer, RECIPE, small.train, deadline=deadline)
    assert least <= len(trainer.rates) <= most and len(trainer.labels) == 8 * len(trainer.rates)
    assert max(trainer.rates) > 0.98 and trainer.rates[-1] < 0.01


def test_a_training_that_takes_all_its_steps_does_not_depend_on_the_clock(small, monkeypatch):
    def rates(pauses, deadline):
        trainer = Recorder(SPEC)
        times = np.cumsum([0, *pauses])
        clock = type("Time", (), {"perf_counter": lambda: times[len(trainer.rates)]})
        monkeypatch.setattr(loop, "time", clock)
        loop.run_epochs(trainer, RECIPE, small.train, deadline=deadline)
        return trainer.rates

    unhurried, rng, whole = rates(np.ones(400), np.inf), np.random.default_rng(0), 0
    assert rates([90, *np.ones(399)], 800) == unhurried, "the first step compiles"
    for _ in range(20):
        found = rates(rng.exponential(1, 400) * rng.choice([1, 30], 400, p=[0.99, 0.01]), 1000)
        assert found == unhurried or len(found) < 400
        whole += found == unhurried
    assert 0 < whole < 20


@pytest.mark.parametrize(("scores", "kept"), [((70, 85, 80, 80), 4), ((70, 85, 80, 50), 2)])
def test_an_earlier_epoch_is_kept_only_if_it_is_better_by_more_than_luck(small, scores, kept):
    trained = loop.run_epochs(Recorder(SPEC, scores), RECIPE, small.train, small.test)
    assert trained.kept_epoch == kept
