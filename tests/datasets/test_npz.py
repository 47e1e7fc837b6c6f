import zipfile

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.support.errors import InputError

X = np.random.default_rng(0).integers(0, 256, (12, 6, 5, 1), np.uint8)
Y = np.arange(12) % 3


@pytest.fixture
def load(tmp_path):
    def load(x=X, y=Y, options=None, **changes):
        arrays = {"x_train": x, "y_train": y, "x_test": x, "y_test": y} | changes
        np.savez(tmp_path / "mine.npz", **{k: v for k, v in arrays.items() if v is not None})
        return datasets.load(tmp_path / "mine.npz", **options or {})

    return load


def test_a_clean_file(load):
    dataset = load(x_test=X[:4], y_test=Y[:4])
    assert (dataset.name, dataset.kind, dataset.class_names) == ("mine", "npz", ("0", "1", "2"))
    assert not dataset.mirror_safe and dataset.validation is None and len(dataset.test) == 4
    np.testing.assert_array_equal(dataset.train.raw, X, strict=True)
    np.testing.assert_array_equal(dataset.train.labels, Y)


@pytest.mark.parametrize(
    "changes",
    [
        {"x": X[..., 0]},
        {"x": X / 255},
        {"x": (X / 255).astype(np.float16)},
        {"x": X / 255 * 1.000001},
        {"x": X.astype(">f4")},
        {"x": X.astype(np.int64)},
        {"x": np.asfortranarray(X)},
        {"x_test": X / 255},
        {"x_train": None, "X_train": X},
        {"y": Y[:, None]},
        {"y": Y.astype(np.float32)},
        {"y": Y.astype(np.uint64)},
        {"y": np.eye(3)[Y]},
        {"y_test": np.eye(3, dtype=bool)[Y]},
        {"y": Y.astype("S")},
        {"notes": np.array([{}])},
    ],
)
def test_ordinary_variants_equal_the_clean_file(load, changes):
    assert load(**changes).digest == load().digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"x_val": X}, "lacks y_val"),
        ({"x": X / 127.5 - 1}, "ambiguous: its values run from -"),
        ({"x": X / 16}, "ambiguous"),
        ({"x": X.astype(np.uint16) * 257}, "ambiguous"),
        ({"x": X / 255, "x_test": X * 1.0}, "ranges differ"),
        ({"x": np.where(X > 200, np.nan, 0)}, "NaN"),
        ({"x": np.where(X > 200, np.inf, 0)}, "infinite"),
        ({"x": X.transpose(0, 3, 1, 2)}, r"transpose\(0, 2, 3, 1\)"),
        ({"x": X.reshape(12, -1)}, "Reshape"),
        ({"x": X.astype(complex)}, "not numbers"),
        ({"x": X.astype(object)}, "pickled"),
        ({"x": np.zeros((12, 600, 2, 2), np.uint8)}, "--size"),
        ({"x_test": X[:0], "y_test": Y[:0]}, "x_test is empty"),
        ({"x_test": X[:, 1:]}, "images of x_test have the shape"),
        ({"y_train": Y[1:]}, "12 images, but y_train has 11"),
        ({"y": Y[0]}, "one label per image"),
        ({"y": Y * 0}, "only one class"),
        ({"y": Y - 1}, "the label -1"),
        ({"y": Y / 2}, "the label 0.5"),
        ({"y": Y * np.nan}, "the label nan"),
        ({"y": np.full((12, 3), 1 / 3)}, "not one-hot"),
        ({"y_test": Y.astype(str)}, "names and others are numbers"),
        ({"x": np.zeros((4097, 2, 2)), "y": np.arange(4097)}, "limit is 4,096"),
        ({"class_names": ["a", "b"]}, "label 2 is not among"),
        ({"class_names": ["a", "b", "a"]}, "twice"),
        ({"x": X.repeat(2, 3), "options": {"gray": True}}, "2 channels"),
    ],
)
def test_faults_are_named(load, changes, message):
    with pytest.raises(InputError, match=message) as raised:
        load(**changes)
    assert "mine" in str(raised.value)


def test_class_names_and_labels_stay_paired(load):
    names = np.array(["zèbre", "*/", "=1+1"])
    for dataset in (load(class_names=names), load(y=names[Y]), load(y=names[Y], class_names=names)):
        assert [dataset.class_names[label] for label in dataset.test.labels] == list(names[Y])


def test_labels_with_gaps_become_names(load, caplog):
    dataset = load(y=np.array([1, 2, 10**9])[Y])
    assert dataset.class_names == ("1", "2", "1000000000") and "from 0" in caplog.text
    np.testing.assert_array_equal(dataset.train.labels, Y)


def test_doubtful_data_gets_a_warning(load, caplog):
    load(x=X // 16, y_test=Y + 1)
    assert "nearly black" in caplog.text and "class 3, which y_train lacks" in caplog.text


def test_a_given_validation_split_is_kept(load):
    dataset = load(x_val=X[:2], y_val=Y[:2], options={"size": (3, 3)})
    assert dataset.validation.raw.shape == (2, 3, 3, 1)
    assert datasets.with_validation(dataset) is dataset


def test_large_images_get_the_size_that_a_folder_gets(load):
    large = X.repeat(20, 1)
    assert load(x=large).input_shape == (64, 64, 1)
    assert load(x=large[:, :96]).input_shape == (96, 5, 1)
    assert load(x=large, options={"size": (120, 5)}).input_shape == (120, 5, 1)


@pytest.mark.parametrize(
    ("y", "known", "labels"),
    [
        ([2, 0], ("cat", "dog", "bird"), [2, 0]),
        ([2, 2], ("0", "1", "10", "2"), [3, 3]),
        (["Bird", "cat"], ("cat", "dog", "bird"), [2, 0]),
    ],
)
def test_test_images_alone_can_be_scored_but_not_trained_on(tmp_path, y, known, labels):
    np.savez(path := tmp_path / "test.npz", x_test=X[:2], y_test=y)
    found = datasets.load_for_scoring(path, datasets.Preprocessing.for_shape((3, 3, 1)), known)
    assert (found.test.labels.tolist(), found.class_names) == (labels, known)
    with pytest.raises(InputError, match="lacks x_train, y_train"):
        datasets.load(path)


def test_gray_weighs_the_channels(load):
    colour = np.concatenate([X, X[::-1], 255 - X], axis=3)
    gray = load(x=colour, options={"gray": True})
    assert gray.preprocessing.colour == "gray"
    np.testing.assert_allclose(gray.train.raw[..., 0], colour @ [0.299, 0.587, 0.114], atol=0.51)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**7, 224, 224, 3)}
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for key in ("x_train", "y_train", "x_test", "y_test"):
            with archive.open(f"{key}.npy", "w") as stream:
                np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(InputError, match="the limit is"):
        datasets.load(tmp_path / "huge.npz")
