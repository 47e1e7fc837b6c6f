import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.datasets import similar
from omniflex_edge.support.errors import InputError
from tests.datasets.folders import pets, write


def bursts(scenes, frames):
    """Each scene's frames differ in position, exposure and noise."""
    random, images = np.random.default_rng(0), []
    for _ in range(scenes):
        coarse = Image.fromarray(random.integers(0, 230, (9, 9, 3), np.uint8))
        scene = np.array(coarse.resize((70, 70), Image.Resampling.BICUBIC))
        for y, x in random.integers(0, 3, (frames, 2)):
            frame = scene[y : y + 64, x : x + 64] * random.uniform(0.9, 1.1)
            images.append((frame + random.normal(0, 3, frame.shape)).clip(0, 255))
    return np.array(images, np.uint8)


def test_a_class_that_the_test_set_lacks(tmp_path, caplog):
    datasets.load(write(tmp_path, pets(range(3), "train/{label}/{n}.png") | {"test/cat/a.png": 8}))
    assert "its accuracy says nothing of 'dog'" in caplog.text


@pytest.mark.parametrize("copy", ["train/dog/a.png", "test/dog/a.png"])
def test_one_picture_under_two_labels(tmp_path, caplog, copy):
    files = pets(range(3), "train/{label}/{n}.png") | pets([3], "test/{label}/{n}.png")
    datasets.load(write(tmp_path, files | {copy: 0}))
    assert f"cat/0.png is 'cat' and {tmp_path / copy} is 'dog'" in caplog.text


def test_bursts_on_both_sides(tmp_path, caplog):
    images = bursts(30, 4)
    np.savez(tmp_path / "stills.npz", x=images[::4], y=np.arange(30) % 2)
    datasets.load(tmp_path / "stills.npz")
    assert "near-copies" not in caplog.text
    np.savez(tmp_path / "bursts.npz", x=images, y=np.arange(120) // 4 % 2)
    count = len(datasets.load(tmp_path / "bursts.npz").test)
    assert f"{count} of the {count} test pictures have near-copies" in caplog.text


def test_a_fixed_background_is_no_likeness():
    images = np.repeat(bursts(1, 1), 60, axis=0)
    images[:, 20:40, 20:40] = bursts(60, 1)[:, ::3, ::3][:, :20, :20]
    assert (similar.near_copies(images[:10], images[10:]) < 0).all()


def test_real_photos_are_rarely_taken_for_near_copies(shared):
    signs = datasets.load(shared / "photos/signs")
    assert (similar.near_copies(signs.test.raw, signs.train.raw) >= 0).mean() < 0.005


def deep_folder(root, low, high, hot_pixel=False):
    random = np.random.default_rng(0)
    for name in pets(range(4)):
        values = random.integers(low, high + 1, (24, 32), np.uint16)
        values[0, 0] = 65535 if hot_pixel else low
        (root / name).parent.mkdir(exist_ok=True)
        Image.fromarray(values).save(root / name)
    return root


def test_sixteen_bit_pictures_of_a_narrow_range(tmp_path, caplog):
    datasets.load(deep_folder(tmp_path, 0, 60000))
    assert "16-bit" not in caplog.text
    with pytest.raises(InputError, match=r"7,900 to 8,155\. That leaves 2 of 256"):
        datasets.load(deep_folder(tmp_path, 7900, 8155))
    for arguments in ((0, 4095), (7900, 8155, True)):
        caplog.clear()
        datasets.load(deep_folder(tmp_path, *arguments))
        assert "16-bit pictures use a narrow range" in caplog.text
