import numpy as np
import pytest
import scipy.io

from omniflex_edge import datasets
from omniflex_edge.datasets import svhn
from omniflex_edge.datasets.store import MAX_FILE_BYTES, Content
from omniflex_edge.support.errors import InputError


def test_an_array_past_the_limit_is_refused_by_its_header(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": np.zeros((32, 32, 3, 1), np.uint8), "y": [1]})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[172:176] = MAX_FILE_BYTES.to_bytes(4, "little")  # the last side of X
    with pytest.raises(InputError, match="too much"):
        svhn._parse(Content("a.mat", bytes(content)))


def test_an_uncompressed_file_and_the_damage_that_crashes_scipy(publish, tmp_path):
    published = publish("svhn")
    path = published.write(tmp_path) / "svhn" / "test_32x32.mat"
    arrays = scipy.io.loadmat(path)
    scipy.io.savemat(path, {"X": arrays["X"], "y": arrays["y"].astype(float)})
    published.assert_is(datasets.load("svhn", tmp_path))
    content = bytearray(path.read_bytes())
    content[184] = 255  # the type of X's values
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"test_32x32\.mat (is damaged|cannot be read)"):
        datasets.load("svhn", tmp_path)
