import dataclasses
import gzip
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from omniflex_edge import datasets
from omniflex_edge.datasets import store
from omniflex_edge.models import paper
from omniflex_edge.support.errors import InputError

DEBIAN = Path("/usr/share/datasets")


def test_importing_stays_light():
    code = "import sys, omniflex_edge.datasets; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy", "PIL", "pooch", "requests", "tensorflow"} & set(modules)


def test_every_dataset_of_the_paper_has_a_name():
    assert tuple(paper.SETUPS) == datasets.NAMES


def test_digits_are_split_and_scaled_as_in_the_paper():
    digits = datasets.load()
    assert digits.as_published and not digits.subset and not digits.mirror_safe
    assert digits.test.labels[0] == 6
    np.testing.assert_array_equal(np.unique(digits.train.floats()), np.arange(17) / 16)
    assert pickle.loads(pickle.dumps(digits)).digest == digits.digest


def test_a_resized_dataset_is_not_the_published_one():
    digits = datasets.load("digits", size=(4, 8))
    assert digits.input_shape == (4, 8, 1) and not digits.as_published
    assert (digits.preprocessing.height, digits.preprocessing.width) == (4, 8)
    expected = datasets.load().test.floats().reshape(-1, 4, 2, 8, 1).mean(2)
    np.testing.assert_allclose(digits.test.floats(), expected, atol=1 / 255)


def test_a_users_file_never_passes_for_the_papers_dataset(tmp_path):
    digits = datasets.load()
    train, test = digits.train, digits.test
    path = tmp_path / "digits.npz"
    np.savez(path, x_train=train.raw, y_train=train.labels, x_test=test.raw, y_test=test.labels)
    mine = datasets.load(path)
    assert mine.name == "digits" and mine.setup is None and not mine.as_published


def test_real_usps(shared):
    usps = datasets.load("usps", shared / "data")
    assert usps.as_published
    assert list(np.bincount(usps.test.labels)) == [359, 264, 198, 166, 200, 160, 170, 147, 166, 177]


def test_real_mnist_is_accepted_though_recompressed(shared):
    mnist = datasets.load("mnist", shared / "data")
    assert mnist.as_published
    assert list(mnist.test.labels[:4]) == [7, 2, 1, 0]
    assert mnist.train.raw.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.skipif(not (DEBIAN / "fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist")
def test_real_fashion_mnist():
    fashion = datasets.load("fashion-mnist", DEBIAN)
    assert fashion.as_published
    assert fashion.class_names[fashion.test.labels[0]] == "Ankle boot"


def test_mnist_filed_as_fashion_mnist_is_refused(shared, tmp_path):
    (tmp_path / "fashion-mnist").symlink_to(shared / "data" / "mnist")
    with pytest.raises(InputError, match=r"train-images.*another dataset"):
        datasets.load("fashion-mnist", tmp_path)


@pytest.mark.parametrize("name", ["svhn", "cifar10", "cifar100", "stl10"])
def test_real_samples_in_the_published_layout(name, shared, publish, tmp_path):
    with np.load(next((shared / "data" / "samples").glob(f"{name}[.-]*"))) as sample:
        published = publish(name, {key: sample[key][:100] for key in sample})
    dataset = datasets.load(name, published.write(tmp_path))
    published.assert_is(dataset)
    assert dataset.class_names == tuple(published.arrays.get("class_names", "0123456789"))


def test_real_usps_in_libsvm_form(shared, publish, tmp_path):
    usps = datasets.load("usps", shared / "data")
    train, test = usps.train[:50], usps.test[:50]
    arrays = {"x_train": train.raw, "y_train": train.labels}
    published = publish("usps/libsvm", arrays | {"x_test": test.raw, "y_test": test.labels})
    published.assert_is(datasets.load("usps", published.write(tmp_path)))


def test_fewer_images_load_as_a_subset_and_nothing_is_written(published, tmp_path, caplog):
    before = sorted(published.write(tmp_path).rglob("*"))
    dataset = datasets.load(published.name, tmp_path)
    published.assert_is(dataset)
    assert dataset.subset and not dataset.as_published and "subset" in caplog.text
    assert len(dataset.class_names) == dataset.setup.classes
    assert dataset.mirror_safe == (published.name not in ("usps", "mnist", "svhn"))
    assert sorted(tmp_path.rglob("*")) == before


def test_one_image_short_is_a_subset():
    digits = datasets.load()
    assert dataclasses.replace(digits, test=digits.test[1:]).subset
    assert not datasets.with_validation(digits).subset


@pytest.mark.parametrize(
    "rename",
    [lambda name: name, lambda name: name[:-3], lambda name: name[:-3].replace("-idx", ".idx")],
)
def test_gunzipped_files(rename, publish, tmp_path):
    mnist = publish("mnist")
    mnist.write(tmp_path, {rename(name): gzip.decompress(c) for name, c in mnist.files.items()})
    mnist.assert_is(datasets.load("mnist", tmp_path))


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "stl10"])
def test_archives_unpacked_in_any_way(name, publish, tmp_path):
    published = publish(name)
    ways = [
        {f"{published.inner}/{file}": content for file, content in published.members.items()},
        published.members,
        {file[:-3]: gzip.decompress(content) for file, content in published.files.items()},
    ]
    for number, files in enumerate(ways):
        published.assert_is(datasets.load(name, published.write(tmp_path / str(number), files)))


def test_where_the_data_folder_comes_from(publish, tmp_path, monkeypatch):
    mnist = publish("mnist")
    monkeypatch.setenv("OMNIFLEX_EDGE_CACHE", str(tmp_path))
    mnist.write(tmp_path / "datasets")
    mnist.assert_is(datasets.load("mnist"))
    (tmp_path / "datasets").rename(tmp_path / "mine")
    monkeypatch.setenv("OMNIFLEX_EDGE_DATA", str(tmp_path / "mine"))
    mnist.assert_is(datasets.load("mnist"))
    monkeypatch.setenv("OMNIFLEX_EDGE_DATA", str(tmp_path / "elsewhere"))
    mnist.assert_is(datasets.load("mnist", tmp_path / "mine" / "mnist"))


def test_the_unlabelled_part_of_stl10_is_never_held(publish, tmp_path):
    stl10 = publish("stl10")
    stl10.write(tmp_path, stl10.archive({"unlabeled_X.bin": bytes(32 * 2**20)}))
    tracemalloc.start()
    dataset = datasets.load("stl10", tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    stl10.assert_is(dataset)
    assert peak < 8 * 2**20


def test_a_file_that_unpacks_past_the_limit(publish, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILE_BYTES", 2**16)
    usps = publish("usps")
    usps.write(tmp_path, usps.files | {"zip.train.gz": gzip.compress(bytes(2**20))})
    with pytest.raises(InputError, match="unpacks to more than"):
        datasets.load("usps", tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train_y.bin": bytes(10)}, "the label 0, outside 1 to 10"),
        ({"train_y.bin": bytes([1] * 9)}, "9 labels for 10 images"),
        ({"test_X.bin": bytes(100)}, r"test_X\.bin in .* is cut short"),
        ({"train_y.bin": bytes([1] * 5000)}, "MD5"),
    ],
)
def test_faults_inside_an_archive_are_named(changes, message, publish, tmp_path):
    stl10 = publish("stl10")
    with pytest.raises(InputError, match=message):
        datasets.load("stl10", stl10.write(tmp_path, stl10.archive(changes)))


def test_a_changed_pixel_in_an_archive_is_caught(publish, tmp_path):
    cifar = publish("cifar100")
    ((name, content),) = cifar.files.items()
    packed = bytearray(gzip.compress(gzip.decompress(content), compresslevel=0))
    packed[2000] ^= 1
    with pytest.raises(InputError, match="CRC"):
        datasets.load("cifar100", cifar.write(tmp_path, {name: packed}))


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean cifar10"):
        datasets.load("CIFAR-10")


def test_sizes_are_height_then_width():
    assert {datasets.parse_size(text) for text in ("48x64", " 48 X 64", "48×64")} == {(48, 64)}
    assert datasets.parse_size("32") == (32, 32)


@pytest.mark.parametrize("text", ["", "48x", "0x4", "-1x4", "4x513", "4x4x3", "1.5x2"])
def test_impossible_sizes(text):
    with pytest.raises(InputError, match="size"):
        datasets.parse_size(text)
