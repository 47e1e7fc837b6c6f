"""Folders as people have them. Even seeds are cats, and odd ones dogs."""

import json
import logging
import os
import sys
import zipfile

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.datasets import Preprocessing, pictures, tree
from omniflex_edge.support.errors import InputError
from tests.datasets.folders import pets, picture, write

TRAIN, TEST = range(6), range(6, 8)
INPUT = Preprocessing.for_shape((6, 8, 3))


def contents(dataset):
    return dataset.class_names, *(
        sorted(zip(split.labels.tolist(), map(bytes, split.raw), strict=True))
        for split in (dataset.train, dataset.test)
    )


def parted(train, test):
    return pets(TRAIN, train) | pets(TEST, test)


def table(numbers, heading, row):
    lines = [
        row.format(n=n, label=("cat", "dog")[n % 2], cat=1 - n % 2, dog=n % 2)
        for n in pets(numbers).values()
    ]
    return "\n".join([heading, *lines]) + "\n"


def edge_impulse(numbers, category, folder=""):
    return [
        {"path": folder + path, "category": category, "label": {"type": "label", "label": label}}
        for path, n in pets(numbers, "{n}.png").items()
        for label in [("cat", "dog")[n % 2]]
    ]


def info(*files):
    return json.dumps({"version": 1, "files": list(files)})


FLAT = parted("train/{n}.png", "test/{n}.png")
WITH_A_TEST_PART = {
    "suffixes": parted("training_set/{label}/{n}.png", "test_set/{label}/{n}.png"),
    "camel case": parted("TrainData/{label}/{n}.png", "TestData/{label}/{n}.png"),
    "numbered": parted("1. Train/{label}/{n}.png", "2. Eval/{label}/{n}.png"),
    "doubled": parted("seg_train/seg_train/{label}/{n}.png", "seg_test/seg_test/{label}/{n}.png")
    | {"seg_pred/seg_pred/1.png": 99},
    "wrapped": parted("a/b/train/train/{label}/{n}.png", "a/b/test/{label}/{n}.png")
    | {"a/README.txt": "hello", "a/preview.png": 99},
    "parts in classes": parted("{label}/train/{n}.png", "{label}/test/{n}.png"),
    "names": parted("training/{label}.{n}.png", "testing/{label}.{n}.ingestion-5.png"),
    "Edge Impulse": parted("training/{n}.png", "testing/{n}.png")
    | {"training/info.labels": info(*edge_impulse(TRAIN, "training"))}
    | {
        "info.labels": info(
            *edge_impulse(TRAIN, "training", "training/"),
            *edge_impulse(TEST, "testing", "testing/"),
        )
    },
    "Edge Impulse, one folder": pets(range(8), "{n}.png")
    | {"info.labels": info(*edge_impulse(TRAIN, "training"), *edge_impulse(TEST, "testing"))},
    "Roboflow": FLAT
    | {
        f"{part}/_classes.csv": table(
            numbers, "filename, cat, dog, Unlabeled", "{n}.png, {cat}, {dog}, 0"
        )
        for part, numbers in (("train", TRAIN), ("test", TEST))
    },
    "a table for each part": FLAT
    | {"train.csv": table(TRAIN, "id,breed", "{n},{label}")}
    | {"test.csv": table(TEST, "id,breed", "{n},{label}")},
    "a column of parts": pets(range(8), "images/{n}.png")
    | {
        "labels.csv": table(TRAIN, "Class;File;Split;Width", "{label};C:\\me\\{n}.PNG;Train;8")
        + table(TEST, "", "{label};C:\\me\\{n}.PNG;Test;8")
    },
}
ONE_COLUMN = table(range(8), "file,label", "{n}.png,{label}")
WITHOUT_ONE = {
    "wrapped": pets(range(8), "pets/{label}/{n}.png"),
    "train twice": pets(range(8), "train/train/{label}/{n}.png"),
    "dotted names": pets(range(8), "train/{label}.{n}.png") | {"test1/1.png": 99},
    "underscores": pets(range(8), "photos/{label}_{n}.png"),
    "copied names": pets(range(8), "{label} ({n}).png"),
    "no separator": pets(range(8), "{label}{n}.png"),
    "no heading": pets(range(8), "{n}.png") | {"a.tsv": table(range(8), "", "{n}.png\t{label}")},
    "pandas": pets(range(8), "{n}.png") | {"a.csv": table(range(8), ",x,y", "{n},{n}.png,{label}")},
    "Excel": pets(range(8), "{n}.png")
    | {"a.csv": ONE_COLUMN.replace("\n", "\r\n").encode("utf-16")},
    "a title": pets(range(8), "{n}.png") | {"a.csv": "My pets, 2024\n\n" + ONE_COLUMN},
    "a spreadsheet": pets(range(8), "{n}.png")
    | {"a.csv": table(range(8), "Pets\nfile;cat;dog;note", "{n}.png;{cat},0;{dog},0;ok") + ";8;8;"},
    "batches": pets(range(4), "images_1/{n}.png")
    | pets(range(4, 8), "images_2/{n}.png")
    | {"labels.csv": ONE_COLUMN, "prices.csv": "a,b\nx,y\n"},
    "folders before a table": pets(range(8)) | {"guesses.csv": ONE_COLUMN.replace("dog", "cat")},
}


@pytest.mark.parametrize("form", ["folder", "a.zip"])
@pytest.mark.parametrize("layout", WITH_A_TEST_PART)
def test_given_parts(tmp_path, layout, form):
    clean = write(tmp_path / "clean", parted("train/{label}/{n}.png", "test/{label}/{n}.png"))
    source = write(tmp_path / form, WITH_A_TEST_PART[layout])
    expected = contents(datasets.load(clean))
    assert contents(datasets.load(source)) == expected
    assert contents(datasets.load_for_scoring(source, INPUT, ("cat", "dog"))) == expected


@pytest.mark.parametrize("form", ["folder", "a.zip"])
@pytest.mark.parametrize("layout", WITHOUT_ONE)
def test_drawn_parts(tmp_path, layout, form):
    clean = write(tmp_path / "clean", pets(range(8)))
    source = write(tmp_path / form, WITHOUT_ONE[layout])
    assert contents(datasets.load(source)) == contents(datasets.load(clean))
    assert len(datasets.load_for_scoring(source, INPUT, ("cat", "dog")).test) == 16


@pytest.mark.parametrize(
    "names", [("train_station", "test_tube"), ("valid", "invalid"), ("train", "car", "test_card")]
)
def test_classes_that_sound_like_parts(tmp_path, names):
    files = {f"{name}/{n}.png": 10 * i + n for i, name in enumerate(names) for n in range(4)}
    assert datasets.load(write(tmp_path, files)).class_names == tuple(sorted(names))


def test_parts_under_strange_names_get_a_warning(tmp_path, caplog):
    datasets.load(write(tmp_path, parted("lernen/{label}/{n}.png", "prüfen/{label}/{n}.png")))
    assert "has the folders cat and dog" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (pets(range(4), "IMG_{n}.png") | pets(range(4, 8), "DSC_{n}.png"), "no class folders"),
        (FLAT, "train has no class folders"),
        ({"pets.zip": b"PK"}, "name pets.zip"),
        (FLAT | {"train.csv": "file,cat,dog\n0.png,1,1\n1.png,0,1"}, "both 'cat' and 'dog'"),
        (FLAT | {"train.csv": "file,size,kind\n0.png,3,a\n1.png,4,b"}, "which column"),
        (FLAT | {"train.csv": "file,label\n0.png,thé".encode("cp1252")}, "Save it as UTF-8"),
        (FLAT | {"train/a.csv": "file,label"}, "a.csv labels none"),
        (FLAT | {"a.csv": "file,y,split\n0.png,a,train\n1.png,b,later"}, "'later' is not train"),
        (FLAT | {"train/info.labels": "{"}, "info.labels cannot be read"),
        ({"images_1/0.png": 0, "images_2/0.png": 1, "a.csv": "0.png,cat"}, "each picture's path"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        datasets.load(write(tmp_path, files))


def test_rows_without_a_picture_and_pictures_without_a_row_are_counted(tmp_path, caplog):
    files = pets(range(9), "{n}.png") | {"a.csv": ONE_COLUMN + "gone.png,cat\n"}
    dataset = datasets.load(write(tmp_path, files))
    assert len(dataset.train) + len(dataset.test) == 16
    assert "gone.png" in caplog.text and "Skipped 2 of the files" in caplog.text


def test_a_zip_file_is_read_in_place_within_the_limits(tmp_path, monkeypatch):
    files = pets(range(4), "{label}\\{n}.png") | {"__MACOSX/cat/._0.png": b"x", "../cat/a.png": 20}
    source = write(tmp_path / "pets.zip", files)
    dataset = datasets.load(source)
    assert (dataset.name, len(dataset.train) + len(dataset.test)) == ("pets", 9)
    assert list(tmp_path.iterdir()) == [source]
    found = pictures.find(source)
    assert tree.text(found[0]) == f"{source}/cat/0.png"
    assert len(pictures.read_all(found, INPUT)) == 9
    monkeypatch.setattr(pictures, "MAX_PICTURE_BYTES", 100)
    with pytest.raises(InputError, match=r"pets\.zip/cat/0\.png is .* the limit is"):
        datasets.load(source)


def test_zip_files_that_cannot_be_read(tmp_path):
    source = write(tmp_path / "pets.zip", pets(range(4)))
    with zipfile.ZipFile(source, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("cat/9.png", picture(9))
    with pytest.raises(InputError, match="not compressed with Deflate"):
        datasets.load(source)
    source.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read as a zip file"):
        datasets.load(source)


def test_a_zip_file_from_a_mac_keeps_its_accents(tmp_path):
    source = write(tmp_path / "a.zip", pets(range(4), "{label}XX/{n}.png"))
    source.write_bytes(source.read_bytes().replace(b"XX/", "é/".encode()))
    assert datasets.load(source).class_names == ("caté", "dogé")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf8_become_valid_text(tmp_path):
    root = write(
        tmp_path / os.fsdecode(b"\xff"), pets(range(4), os.fsdecode(b"{label}/\xe9{n}.png"))
    )
    dataset = datasets.load(root)
    assert dataset.name == r"\xff" and r"/\xe9" in dataset.test.files[0]
    with pytest.raises(InputError, match=r"\\xe9\.png is empty"):
        datasets.load(write(root, {os.fsdecode(b"cat/\xe9.png"): b""}))


@pytest.mark.parametrize("inner", ["dog", "DOG", "more/dog", "dog/monday"])
def test_one_class_alone_is_scored_under_the_models_number(tmp_path, inner):
    small = Preprocessing.for_shape((2, 2, 1), crop=True)
    write(tmp_path, {f"{inner}/1.png": 1})
    for source in (tmp_path, tmp_path / inner.removesuffix("/monday")):
        scored = datasets.load_for_scoring(source, small, ("cat", "dog"))
        assert scored.test.labels.tolist() == [1] and not scored.train
        np.testing.assert_array_equal(scored.test.raw[0], pictures.read(*scored.test.files, small))


def test_classes_that_the_model_lacks(tmp_path):
    write(tmp_path, pets(range(2)))
    with pytest.raises(InputError, match="the class 'dog', and the model knows only 'cat', 'fox'"):
        datasets.load_for_scoring(tmp_path, INPUT, ("cat", "fox"))
    assert datasets.load_for_scoring(tmp_path, INPUT, ("0", "1")).class_names == ("cat", "dog")


def test_arrays_are_scored_under_the_models_numbers_and_size(digits):
    scored = datasets.load_for_scoring("digits", INPUT, digits.class_names[::-1])
    assert scored.input_shape == (6, 8, 3)
    np.testing.assert_array_equal(scored.test.labels, 9 - digits.test.labels)


def test_classes_and_counts_are_printed(tmp_path, caplog):
    caplog.set_level(logging.INFO, "omniflex_edge")
    datasets.load(
        write(tmp_path / "pets", WITH_A_TEST_PART["suffixes"] | {"test_set/dog/a.png": 21})
    )
    assert "pets has 17 pictures in 2 classes (12 train, 5 test)" in caplog.text
    assert "dog       9  (6 train, 3 test)" in caplog.text
    assert "Warning" not in caplog.text


@pytest.mark.parametrize(
    ("pattern", "stray"),
    [
        ("{label}/{n}.png", "unlabelled"),
        ("{label}/{n}.png", "_Unlabeled images"),
        ("train/{label}/{n}.png", "train/no_label"),
        ("train/{label}/{n}.png", "UNLABELED"),
        ("all/labelled/{label}/{n}.png", "all/un-labelled"),
    ],
)
def test_a_folder_of_unlabelled_pictures_is_named_and_is_no_class(tmp_path, caplog, pattern, stray):
    found = datasets.load(write(tmp_path, pets(range(8), pattern) | {f"{stray}/a.png": 99}))
    assert found.class_names == ("cat", "dog") and len(found.train) + len(found.test) == 16
    assert f"Skipped {tmp_path / stray}: its name says" in caplog.text


def test_folders_are_scored_under_the_models_own_names_in_its_order(tmp_path):
    names = ("0", "1", "10", "2", "unlabelled")
    write(tmp_path, {f"{name}/a.png": seed for seed, name in enumerate(names)})
    test = datasets.load_for_scoring(
        tmp_path, datasets.Preprocessing.for_shape((6, 8, 3)), names
    ).test
    assert test.files == tuple(str(tmp_path / names[label] / "a.png") for label in test.labels)
    assert len(test) == 5
