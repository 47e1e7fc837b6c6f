import dataclasses

import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.graph import IMAGE
from omniflex_edge.models import backbones
from omniflex_edge.models.weights import Weights
from omniflex_edge.training import classes, traits
from omniflex_edge.training.augment import augment, cutmix, mixup
from omniflex_edge.training.examples import Examples
from omniflex_edge.training.options import TrainOptions, choose_recipe, choose_spec, taught
from omniflex_edge.training.start import Start, frozen_nodes
from omniflex_edge.training.trainer import Trainer

TUNED = TrainOptions(recipe="tuned")


def pictures(raw, counts=(30, 30)):
    split = Split(raw.astype(np.uint8), np.repeat(np.arange(len(counts)), counts))
    return Dataset("made", split, split, ("a", "b"), Preprocessing.for_shape(raw.shape[1:]), "npz")


@pytest.fixture(scope="module")
def noise():
    return np.random.default_rng(0).integers(60, 160, (60, 64, 64, 3))


def test_pictures_are_changed_only_in_ways_that_keep_their_class(noise, digits):
    def changes(data):
        recipe = choose_recipe(data, TUNED)
        return {
            name for name in ("shift", "zoom", "light", "cutmix", "mirror") if getattr(recipe, name)
        }

    day_and_night = noise + np.repeat([-50, 50], 30).reshape(-1, 1, 1, 1)
    assert changes(pictures(noise)) == {"zoom", "light", "cutmix"}
    assert changes(pictures(noise + np.linspace(-20, 20, 64)[:, None])) == {"zoom", "light"}
    assert changes(pictures(day_and_night)) == {"zoom", "cutmix"}
    assert changes(pictures(noise[:, :32, :32])) == {"shift", "light"}
    assert changes(pictures(noise * (noise > 140))) == {"shift"}
    assert changes(digits) == set()


def test_mirror_brings_the_tuned_recipe_and_is_refused_with_the_papers(digits):
    assert choose_recipe(digits, TrainOptions(mirror=True)).mirror
    with pytest.raises(InputError, match="--recipe tuned"):
        choose_recipe(digits, TrainOptions(mirror=True, recipe="paper"))


def test_a_crop_shows_only_the_picture(noise):
    recipe = choose_recipe(pictures(noise), TUNED).model_copy(update={"light": 0})
    images = pictures(noise).train.floats()
    cropped = augment(images, recipe, np.random.default_rng(0))
    assert cropped.shape == images.shape and not np.allclose(cropped, images)
    assert cropped.min() >= images.min() - 1e-6


@pytest.mark.parametrize("mix", [cutmix, mixup])
def test_labels_are_mixed_as_pixels_are(mix):
    images = np.stack([np.zeros((9, 14, 1)), np.ones((9, 14, 1))])
    mixed, targets = mix(images, np.eye(2), np.random.default_rng(0))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)), targets[:, 1], rtol=1e-6)
    assert 0 < targets[0, 1] < 1


def test_a_student_is_shown_blends_only_where_a_plain_model_is_shown_patches(noise, monkeypatch):
    def shown(data):
        """The share of batches that are blended."""
        rows, spec = np.arange(0), choose_spec("omnivig", data, TrainOptions(stem="4x4s8"))
        examples = Examples(data.train, data.train.raw, rows, np.eye(2)[data.train.labels])
        recipe = taught(choose_recipe(data, TUNED), spec, examples, "digest", None)
        recipe = recipe.model_copy(update={"empty_frames": 0, "light": 0})
        trainer, steps, rng = Trainer(spec, 0, recipe), [], np.random.default_rng(0)
        monkeypatch.setattr(trainer, "step", lambda x, y, *_: steps.append((x, y)))
        black_and_white = np.uint8([0, 255]).repeat(64 * 64 * 3).reshape(2, 64, 64, 3)
        for _ in range(20):
            trainer.learn(Split(black_and_white, np.arange(2)), recipe, 0, rng)
        for images, targets in steps:
            assert np.allclose(images, targets[:, 1, None, None, None], atol=1e-5)
        return np.mean([0 < targets[0, 1] < 1 for _, targets in steps])

    assert 0.2 < shown(pictures(noise)) < 0.8
    assert shown(pictures(noise + np.linspace(-20, 20, 64)[:, None])) == 0


def test_one_class_that_faces_a_way_makes_a_dataset_handed(noise, digits):
    slope = np.linspace(-20, 20, 64)[:, None] * (np.arange(60) >= 30).reshape(-1, 1, 1, 1)
    assert not traits.has_orientation(pictures(noise).train)
    assert traits.has_orientation(pictures(noise + slope).train)
    assert traits.has_orientation(digits.train)


def test_a_rare_class_is_drawn_more_often_and_every_image_of_it_equally(noise):
    data = pictures(noise[:52], (48, 4))
    recipe = choose_recipe(data, TUNED)
    drawn = np.bincount(classes.draw(data.train.labels, recipe, np.random.default_rng(0)))
    assert recipe.balance and drawn.sum() == recipe.epoch_images
    share = classes.shares(data.train.labels, 2, recipe)[1]
    assert drawn[48:].sum() / drawn.sum() == pytest.approx(share, abs=0.01) and share > 0.2
    assert np.ptp(drawn[48:]) <= 1


@pytest.mark.parametrize("name", ["mobilenet-v1-0.25", "mobilenet-v2-0.35"])
def test_only_the_last_frozen_node_of_a_backbone_is_read_by_the_rest(noise, name):
    data = pictures(noise)
    for cut in backbones.find(name).cuts(data.input_shape).values():
        spec = choose_spec("omnivig", data, TrainOptions(backbone=name), cut)
        nodes, count = spec.graph.nodes, frozen_nodes(spec)
        frozen = {IMAGE, *(node.name for node in nodes[:count])}
        read = {name for node in nodes[count:] for name in node.inputs}
        assert count > 0 and read & frozen == {nodes[count - 1].name}


def test_a_model_that_goes_on_keeps_each_old_class_under_its_number(noise):
    data = pictures(noise[:, :8, :8])
    old = Weights.random(choose_spec("hybrid", data, TUNED))
    spec = choose_spec("hybrid", dataclasses.replace(data, class_names=("a", "b", "new")), TUNED)
    new = Weights(spec, Start.from_model(old, 3).arrays)
    before, after = (each.network.predict(data.train[:3].floats()) for each in (old, new))
    np.testing.assert_allclose(after[:, :2], before, atol=1e-5)
