import dataclasses

import numpy as np
import pytest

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
    again, _ = train(small, recipe="tuned")
    resumed, _ = train(small, Checkpoint.load(tmp_path / "checkpoint.npz"), recipe="tuned")
    other, _ = train(small, recipe="tuned", seed=1)
    assert unbroken.weights_digest == again.weights_digest == resumed.weights_digest
    assert other.weights_digest != unbroken.weights_digest


def test_a_damaged_checkpoint_is_not_used(tmp_path):
    (tmp_path / "checkpoint.npz").write_bytes(b"PK\x03\x04 cut short")
    assert Checkpoint.load(tmp_path / "checkpoint.npz") is None


def test_the_papers_recipe_is_the_default_and_leaves_images_alone(digits):
    recipe = choose_recipe(digits, TrainOptions())
    assert (recipe.name, recipe.epochs, recipe.batch_size) == ("paper", 30, 32)
    images = digits.train[:16].floats()
    np.testing.assert_array_equal(augment(images, recipe, np.random.default_rng(0)), images)


def test_digits_are_never_mirrored(digits):
    assert not choose_recipe(digits, TrainOptions(recipe="tuned")).mirror
