import dataclasses

import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.graph import IMAGE
from omniflex_edge.models import backbones
from omniflex_edge.models.weights import Weights
from omniflex_edge.training import classes, traits
from omniflex_edge.training.augment import augment, cutmix
from omniflex_edge.training.options import TrainOptions, choose_recipe, choose_spec
from omniflex_edge.training.start import Start, frozen_nodes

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


def test_cutmix_mixes_labels_as_it_mixes_pixels():
    images = np.stack([np.zeros((9, 14, 1)), np.ones((9, 14, 1))])
    mixed, targets = cutmix(images, np.eye(2), np.random.default_rng(0))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)), targets[:, 1], rtol=1e-6)
    assert 0 < targets[0, 1] < 1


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
