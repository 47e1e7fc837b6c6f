import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.support.errors import InputError
from tests.datasets.folders import pets, write


def test_a_class_that_the_test_set_lacks(tmp_path, caplog):
    datasets.load(write(tmp_path, pets(range(3), "train/{label}/{n}.png") | {"test/cat/a.png": 8}))
    assert "its accuracy says nothing of 'dog'" in caplog.text


@pytest.mark.parametrize("copy", ["train/dog/a.png", "test/dog/a.png"])
def test_one_picture_under_two_labels(tmp_path, caplog, copy):
    files = pets(range(3), "train/{label}/{n}.png") | pets([3], "test/{label}/{n}.png")
    datasets.load(write(tmp_path, files | {copy: 0}))
    assert f"cat/0.png is 'cat' and {tmp_path / copy} is 'dog'" in caplog.text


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
