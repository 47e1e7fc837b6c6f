import io
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from omniflex_edge import datasets
from omniflex_edge.datasets import matlab
from omniflex_edge.support.errors import InputError

WRITTEN_BY_MATLAB = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"


@pytest.mark.parametrize("version", ["6.5.1", "7.1", "7.4"])
@pytest.mark.parametrize("case", ["test3dmatrix", "testdouble", "testmatrix", "testminus"])
def test_files_from_matlab_itself_read_as_in_scipy(case, version):
    path = WRITTEN_BY_MATLAB / f"{case}_{version}_GLNX86.mat"
    if not path.exists():
        pytest.skip("this SciPy comes without its test files")
    ((name, array),) = matlab.arrays(path.read_bytes(), 2**20)
    np.testing.assert_array_equal(array, scipy.io.loadmat(path)[name.decode()], strict=True)


def test_inflating_stops_at_the_limit():
    stream = io.BytesIO()
    scipy.io.savemat(stream, {"X": np.zeros(10_000)}, do_compression=True)
    with pytest.raises(ValueError, match="too much"):
        list(matlab.arrays(stream.getvalue(), 1000))


def test_an_uncompressed_file_and_the_damage_that_crashes_scipy(publish, tmp_path):
    svhn = publish("svhn")
    path = svhn.write(tmp_path) / "svhn" / "test_32x32.mat"
    arrays = scipy.io.loadmat(path)
    scipy.io.savemat(path, {"X": arrays["X"], "y": arrays["y"].astype(float)})
    svhn.assert_is(datasets.load("svhn", tmp_path))
    content = bytearray(path.read_bytes())
    content[184] = 255  # the type of X's values
    path.write_bytes(content)
    with pytest.raises(InputError, match="lacks X"):
        datasets.load("svhn", tmp_path)
