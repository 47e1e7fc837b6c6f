import io

import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.datasets import Dataset, Preprocessing, Split, fingerprints, with_validation
from omniflex_edge.support.errors import InputError
from tests.datasets.folders import pets, picture, write


def dataset(values, labels):
    split = Split(np.array(values, np.uint8).reshape(-1, 1, 1, 1), np.array(labels), 16)
    return Dataset("mine", split, split, ("a", "b", "c"), Preprocessing.for_shape((1, 1, 1)))


def test_a_tenth_of_each_class_is_held_out():
    whole = dataset(range(123), [0] * 100 + [1] * 20 + [2] * 3)
    split = with_validation(whole)
    assert np.bincount(split.validation.labels).tolist() == [10, 2, 1]
    assert split.test is whole.test and split.validation.full_scale == 16
    assert split.digest == with_validation(whole).digest != whole.digest


@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_lost_and_no_image_is_on_both_sides(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 40, 100)
    split = with_validation(dataset(values, random.integers(0, 3, 100)))
    train, validation = split.train.raw.ravel().tolist(), split.validation.raw.ravel().tolist()
    assert validation and not set(train) & set(validation)
    assert sorted(train + validation) == sorted(values)


def test_a_class_keeps_its_only_image():
    assert with_validation(dataset([1, 2, 3], [0, 0, 1])).train.labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="too small"):
        with_validation(dataset([1, 1, 2], [0, 0, 1]))


def sides(source, **options):
    """The part of each picture, by its fingerprint."""
    found = with_validation(datasets.load(source, **options))
    parts = {"train": found.train, "validation": found.validation, "test": found.test}
    return {key: part for part, s in parts.items() for key in fingerprints.original(s).tolist()}


def as_folder(path, numbers):
    return write(path, pets(numbers))


def as_npz(path, numbers):
    seeds = np.array(list(pets(numbers).values()))
    images = [np.array(Image.open(io.BytesIO(picture(seed)))) for seed in seeds]
    np.savez(path.with_suffix(".npz"), x_train=images, y_train=seeds % 2)
    return path.with_suffix(".npz")


@pytest.mark.parametrize("save", [as_folder, as_npz])
def test_no_picture_changes_sides_as_others_come_and_go(tmp_path, save):
    whole = sides(save(tmp_path / "whole", range(150)))
    shares = [list(whole.values()).count(part) / 300 for part in ("test", "validation")]
    assert shares == pytest.approx([0.2, 0.08], abs=0.05)
    for seed, count in enumerate((149, 100, 60)):
        numbers = np.random.default_rng(seed).permutation(150)[:count].tolist()
        assert sides(save(tmp_path / str(seed), numbers)).items() <= whole.items()
    assert sides(save(tmp_path / "whole", range(150)), size=(4, 4), gray=True, crop=True) == whole


@pytest.mark.parametrize("count", [3, 4, 6])
@pytest.mark.parametrize("first", range(0, 60, 10))
def test_small_classes_can_be_trained_validated_and_tested(tmp_path, first, count):
    found = datasets.load(as_folder(tmp_path, range(first, first + count)))
    several = np.flatnonzero(np.bincount(found.train.labels) > 1)
    found = with_validation(found)
    assert set(found.train.labels) == {0, 1} and found.test
    assert set(found.validation.labels) == set(several)


def test_a_jpeg_keeps_its_side_at_any_size_under_any_name_and_tags(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "a photographer"
    for folder, options in (("plain", {}), ("tagged", {"exif": exif})):
        for name, seed in pets(range(12), f"{folder}/{{label}}/{folder}{{n}}.jpg").items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            image = Image.open(io.BytesIO(picture(seed))).resize((160, 128))
            image.save(tmp_path / name, **options)
    assert sides(tmp_path / "plain") == sides(tmp_path / "tagged", size=(4, 4))
