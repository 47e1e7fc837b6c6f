import os
import shutil
import sys
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.datasets import checks
from omniflex_edge.support.errors import InputError


def fill(root, *folders, count=5, shape=(6, 8, 3), suffix=".png"):
    """Pictures of noise that depend only on the folder's name."""
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(zlib.crc32(os.fsencode(folder)))
        for number in range(count):
            image = Image.fromarray(random.integers(0, 256, shape, np.uint8))
            image.save(root / folder / f"{number} é{suffix}")
    return root


def images(split):
    return {image.tobytes() for image in split.raw}


def counts(dataset):
    return np.bincount(np.concatenate([dataset.train.labels, dataset.test.labels])).tolist()


def test_a_folder_per_class_is_split_by_class(tmp_path):
    fill(fill(tmp_path / "pets", "dog", count=20), "cat", count=10)
    pets = datasets.load(tmp_path / "pets")
    assert (pets.name, pets.kind, pets.class_names) == ("pets", "folder", ("cat", "dog"))
    assert pets.input_shape == (6, 8, 3) and not pets.mirror_safe
    # These pin the split, which must be the same on every machine and in every release.
    assert np.bincount(pets.train.labels).tolist() == [7, 16]
    assert np.bincount(pets.test.labels).tolist() == [3, 4]


@pytest.mark.parametrize("options", [{}, {"size": (4, 5)}, {"size": (9, 3), "gray": True}])
def test_predict_sees_the_training_pixels(tmp_path, options):
    dataset = datasets.load(fill(tmp_path, "a", "b"), **options)
    assert dataset.input_shape == (*options.get("size", (6, 8)), 1 if "gray" in options else 3)
    for label, name in enumerate(dataset.class_names):
        read = [
            datasets.pictures.read(p, dataset.preprocessing) for p in tmp_path.glob(f"{name}/*")
        ]
        parts = [s[np.flatnonzero(s.labels == label)] for s in (dataset.train, dataset.test)]
        assert {image.tobytes() for image in read} == images(parts[0]) | images(parts[1])


def test_a_messy_folder_equals_a_clean_one(tmp_path, caplog):
    clean = fill(tmp_path / "clean", "café noir", "thé")
    messy = fill(tmp_path / "messy", "café noir", "thé", suffix=".TIFF")
    for litter in (".DS_Store", "thé/._0.png", "thé/Thumbs.db", "__MACOSX/thé/0.png", ".git/0.png"):
        (messy / litter).parent.mkdir(parents=True, exist_ok=True)
        (messy / litter).write_bytes(b"\0\5\26\7")
    (messy / "thé").rename(messy / unicodedata.normalize("NFD", "thé"))
    assert datasets.load(messy).digest == datasets.load(clean).digest
    assert "Skipped" not in caplog.text
    (messy / "café noir" / "notes.txt").write_text("hello")
    assert datasets.load(messy).digest == datasets.load(clean).digest
    assert "notes.txt" in caplog.text


def test_given_parts_are_kept(tmp_path):
    fill(tmp_path, "Train/a", "Train/b", "valid/a", "test/b")
    (tmp_path / "test" / "unused").mkdir()
    dataset = datasets.load(tmp_path)
    assert len(dataset.train) == 10
    assert dataset.validation.labels.tolist() == [0] * 5
    assert dataset.test.labels.tolist() == [1] * 5


def test_a_missing_test_part_comes_from_train(tmp_path):
    dataset = datasets.load(fill(tmp_path, "train/a", "train/b", "val/a", "val/b"))
    assert counts(dataset) == [5, 5] and len(dataset.validation) == 10 and dataset.test


def test_a_class_may_be_called_train(tmp_path):
    assert datasets.load(fill(tmp_path, "bus", "train")).class_names == ("bus", "train")


def test_numbered_classes_are_in_numeric_order(tmp_path):
    fill(fill(tmp_path, "2", "1"), "10", count=10)
    dataset = datasets.load(tmp_path)
    assert dataset.class_names == ("1", "2", "10")
    assert counts(dataset) == [5, 5, 10]


def test_inner_folders_and_links_are_read_once(tmp_path):
    fill(tmp_path, "a/monday", "a/tuesday", "b")
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    (tmp_path / "b" / "up").symlink_to(tmp_path)
    assert counts(datasets.load(tmp_path)) == [10, 5]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_becomes_valid_text(tmp_path):
    dataset = datasets.load(fill(tmp_path, os.fsdecode(b"caf\xe9"), "tea"))
    assert dataset.class_names == (r"caf\xe9", "tea")


def test_copies_stay_on_one_side(tmp_path):
    fill(fill(tmp_path, "a", "b"), "a", "b", suffix=".bmp")
    shutil.copytree(tmp_path / "a", tmp_path / "b" / "misfiled")
    dataset = datasets.with_validation(datasets.load(tmp_path))
    parts = dataset.train, dataset.validation, dataset.test
    assert sum(map(len, parts)) == 30
    assert sum(len(images(part)) for part in parts) == 10


def test_copies_across_given_parts_stay_in_test(tmp_path, caplog):
    fill(tmp_path, "train/a", "train/b", "val/a", "test/a")
    for source, copy in (("test", "train"), ("test", "val"), ("val", "train")):
        shutil.copy(tmp_path / source / "a" / "0 é.png", tmp_path / copy / "a" / f"{source}.png")
    dataset = datasets.load(tmp_path)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (10, 5, 5)
    assert "Left out" in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((6, 8), (6, 8), (6, 8, 1)),
        ((6, 8), (6, 8, 3), (6, 8, 3)),
        ((6, 8, 3), (8, 6, 3), (64, 64, 3)),
        ((97, 8, 3), (97, 8, 3), (64, 64, 3)),
    ],
)
def test_the_default_shape(tmp_path, first, second, expected):
    dataset = datasets.load(fill(fill(tmp_path, "a", shape=first), "b", shape=second))
    assert dataset.input_shape == expected
    assert dataset.preprocessing == datasets.Preprocessing.for_shape(expected)


def test_broken_pictures_are_named_together(tmp_path):
    fill(tmp_path, "a", "b")
    whole = (tmp_path / "a" / "0 é.png").read_bytes()
    broken = {"a/cut.png": whole[:100], "b/empty.jpg": b"", "b/phone.HEIC": b"\0\0\0\x18ftypheic"}
    for name, content in broken.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as raised:
        datasets.load(tmp_path)
    assert all(str(tmp_path / name) in str(raised.value) for name in broken)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ((), "no class folders"),
        ((".",), "no class folders"),
        (("a",), "only one class"),
        (("train/a", "train/b", "test"), "test has no class folders"),
        (("train/a", "train/b", "test/c"), "'c' is in test, but not in train"),
        (("train/a", "train/b", "extra/a"), "also pictures in extra"),
        (("test/a", "test/b", "val/a"), "no train folder"),
    ],
)
def test_wrong_layouts(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        datasets.load(fill(tmp_path, *folders))


def test_classes_with_too_few_pictures(tmp_path):
    fill(fill(tmp_path, "a", "b"), "rare", count=0)
    with pytest.raises(InputError, match="'rare' has no pictures"):
        datasets.load(tmp_path)
    with pytest.raises(InputError, match="'rare' has too few"):
        datasets.load(fill(tmp_path, "rare", count=1))


def test_too_many_pixels_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MAX_DATASET_BYTES", 2**20)
    (fill(tmp_path, "a", "b") / "a" / "broken.png").touch()
    with pytest.raises(InputError, match="smaller --size"):
        datasets.load(tmp_path, size=(512, 512))
