import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.datasets import Split, copies, hashes
from omniflex_edge.search import rounds
from tests.datasets.folders import bursts, jpeg, write


def sizes(images):
    """Of the groups, if the images are one class."""
    split = copies.grouped({"train": Split(images, np.zeros(len(images), int))}, ["a"])["train"]
    return np.unique(split.groups, return_counts=True)[1]


def shots(split, images):
    """Which burst of five each picture is from."""
    gaps = [np.abs(images[:, ::4, ::4] - each[::4, ::4].astype(int)) for each in split.raw]
    return np.array([gap.sum((1, 2, 3)).argmin() // 5 for gap in gaps])


def saved(path, images):
    labels = np.arange(len(images)) // 5 % 2
    if path.suffix == ".npz":
        # Frame by frame, so that no burst is a run of consecutive images.
        order = np.argsort(np.arange(len(images)) % 5, kind="stable")
        np.savez(path, x=images[order], y=labels[order])
        return path
    return write(path, {f"{labels[n]}/{n % 5}-{n}.jpg": jpeg(x) for n, x in enumerate(images)})


@pytest.mark.parametrize("name", ["folder", "bursts.zip", "bursts.npz"])
def test_a_burst_stays_on_one_side_of_every_split(tmp_path, name):
    images = bursts(40, 5)
    data = datasets.with_validation(datasets.load(saved(tmp_path / name, images)))
    sides = [set(shots(split, images)) for split in (data.train, data.validation, data.test)]
    assert sum(map(len, sides)) == 40 and 4 <= len(sides[2]) <= 14
    pool = rounds.pool(data)
    numbers = rounds.fold_numbers(pool)
    assert len(set(zip(shots(pool, images), numbers, strict=True))) == 40 - len(sides[2])
    assert all(np.ptp(np.bincount(numbers[pool.labels == label])) <= 5 for label in (0, 1))


def test_bursts_keep_their_sides_as_others_come(tmp_path):
    images = bursts(60, 5)
    few, all = (datasets.load(saved(tmp_path / f"{n}.npz", images[:n])) for n in (150, 300))
    assert set(shots(few.test, images)) == {shot for shot in shots(all.test, images) if shot < 30}


def test_two_bursts_of_each_class_can_be_trained_and_tested(tmp_path):
    images = bursts(4, 5)
    data = datasets.with_validation(datasets.load(saved(tmp_path / "few.npz", images)))
    assert set(data.train.labels) == {0, 1}
    assert not set(shots(data.test, images)) & set(shots(rounds.pool(data), images))


def test_long_bursts_are_whole():
    assert sizes(bursts(3, 60)).tolist() == [60] * 3


def test_a_class_of_one_scene_is_split_picture_by_picture(tmp_path, caplog):
    np.savez(tmp_path / "two.npz", x=bursts(2, 40), y=np.arange(80) // 40)
    assert set(datasets.load(tmp_path / "two.npz").test.labels) == {0, 1}
    assert "nearly all pictures of '0', '1' are near-copies" in caplog.text


@pytest.mark.parametrize("corner", [0, 24])
def test_a_fixed_background_is_no_likeness(corner):
    images = np.repeat(bursts(1, 1), 60, axis=0)
    images[:, corner : corner + 16, corner : corner + 16] = bursts(60, 1)[:, :32:2, :32:2]
    assert sizes(images).max() == 1


def test_the_nearest_hash_is_found_among_many():
    random = np.random.default_rng(0)
    theirs = random.integers(0, 256, (5000, 32), np.uint8)
    ours = theirs[::10] ^ np.packbits(random.random((500, 256)) < 0.1, 1)
    assert np.mean(hashes.nearest(ours, theirs)[0] == np.arange(0, 5000, 10)) > 0.98


def test_real_look_alikes_stay_apart(shared, digits):
    signs = datasets.load(shared / "photos/signs")
    groups = np.concatenate([signs.train.groups, signs.test.groups])
    assert len(set(groups)) > 0.995 * len(groups)
    ones = digits.train.pixels()[digits.train.labels == 1]
    assert sizes(ones).max() <= 3
    usps = datasets.load("usps", shared / "data", size=(32, 32)).train
    assert sizes(usps.raw[usps.labels == 7]).max() <= 3
