import dataclasses
import itertools

import numpy as np
import pytest

from omniflex_edge.models.recipes import Recipe
from omniflex_edge.models.spec import ModelSpec, parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.search.trial import survives_mirroring
from omniflex_edge.training import loop

LABELS = np.repeat(np.arange(10), 30)


def answers(share, seed):
    return np.random.default_rng(seed).random(len(LABELS)) < share


def test_mirroring_is_safe_only_with_evidence_for_every_class():
    right = answers(0.8, 0)
    assert survives_mirroring(LABELS, right, answers(0.8, 1))
    assert not survives_mirroring(LABELS, right, answers(0.5, 1))
    assert not survives_mirroring(LABELS, right, answers(0.8, 1) & (LABELS != 3))
    assert not survives_mirroring(LABELS, answers(0.1, 0), answers(0.1, 0))
    assert not survives_mirroring(LABELS[::6], right[::6], right[::6])


class Recorder:
    """Stands in for a trainer, and notes each step's images and learning rate."""

    def __init__(self):
        self.spec = ModelSpec.create(
            model="omnivig", input_shape=(8, 8, 1), classes=10, stem=parse_stem("4x3s1")
        )
        self.images, self.rates = 0, []

    def step(self, images, labels, rate, rng):
        self.images += len(images)
        self.rates.append(rate)
        return 1.0, 1

    def classify(self, split):
        return split.labels

    def weights(self):
        return Weights.random(self.spec)

    def assign(self, weights):
        pass


@pytest.mark.parametrize(("deadline", "least", "most"), [(1e9, 400, 400), (100, 80, 100)])
def test_a_deadline_shortens_a_training_but_not_its_schedule(
    digits, monkeypatch, deadline, least, most
):
    ticks = itertools.count()
    monkeypatch.setattr(loop, "time", type("Time", (), {"perf_counter": lambda: next(ticks)}))
    recipe = Recipe(name="tuned", epochs=4, batch_size=8, learning_rate=1, seed=0, epoch_images=800)
    trainer = Recorder()
    trained = loop.run_epochs(
        trainer, recipe, dataclasses.replace(digits, train=digits.train[:300]), deadline=deadline
    )
    assert least <= len(trainer.rates) <= most and trainer.images == 8 * len(trainer.rates)
    assert max(trainer.rates) > 0.98 and trainer.rates[-1] < 0.01
    assert trained.kept_epoch == 4 and trained.history[-1].validation_accuracy == 100
