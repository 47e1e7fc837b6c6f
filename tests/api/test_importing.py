import numpy as np
import pytest

from omniflex_edge import InputError
from omniflex_edge.api.reading import check_backbone, parse_pixel_range, read_model
from tests.importers.foreign_models import KERAS2


@pytest.mark.parametrize("text", ["-1..1", "-1,1", "[-1.0, 1.0]", "-1 to 1", "-1-1", (-1, 1)])
def test_pixel_ranges_as_people_type_them(text):
    assert parse_pixel_range(text) == (-1, 1)


@pytest.mark.parametrize("text", ["255", "1..1", "0..nan", "0,1,2", "", (0, np.inf), (1,)])
def test_what_is_no_pixel_range(text):
    with pytest.raises(InputError, match="is not a pixel range"):
        parse_pixel_range(text)


def test_a_file_that_crashes_hdf5_is_called_damaged(tmp_path):
    content = bytearray((KERAS2 / "transfer.h5").read_bytes())
    content[content.index(b"layer_names") + 17] = 18  # The attribute's type does not exist.
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.h5 is damaged"):
        read_model(tmp_path / "m.h5")
    with pytest.raises(InputError, match=r"m\.h5 is damaged"):
        check_backbone(f"{tmp_path}/m.h5:2")
