import numpy as np
import pytest
from PIL import Image

from omniflex_edge.datasets import Preprocessing, frames
from omniflex_edge.support.errors import InputError

PAIR = Preprocessing.for_shape((1, 2, 3))


@pytest.mark.parametrize(
    ("format", "data", "expected"),
    [
        ("rgb888", "010203 040506", [1, 2, 3, 4, 5, 6]),
        ("bgr888", "010203 040506", [3, 2, 1, 6, 5, 4]),
        ("rgb565-le", "00f8 e007", [255, 0, 0, 0, 255, 0]),
        ("rgb565-be", "f800 0410", [255, 0, 0, 0, 130, 132]),
        ("gray8", "01 fe", [1, 1, 1, 254, 254, 254]),
        ("yuyv", "4c 55 00 ff", [254, 0, 0, 178, 0, 0]),
        ("uyvy", "55 4c ff 00", [254, 0, 0, 178, 0, 0]),
        ("yuyv-limited", "10 80 eb 80", [0, 0, 0, 255, 255, 255]),
        ("uyvy-limited", "f0 29 6e 29", [0, 0, 255, 0, 0, 255]),
    ],
)
def test_known_colours(format, data, expected):
    image = frames.from_frame(bytes.fromhex(data), format, 2, 1, None, PAIR)
    assert image.ravel().tolist() == expected


def test_yuv_agrees_with_pillows_jpeg_colours():
    y, u, v = np.random.default_rng(0).integers(0, 256, (3, 500), np.uint8)
    data = np.stack([y, u, y, v], axis=1).tobytes()
    found = frames.from_frame(data, "yuyv", 2, 500, None, Preprocessing.for_shape((500, 1, 3)))
    expected = Image.frombytes("YCbCr", (1, 500), np.stack([y, u, v], axis=1).tobytes())
    np.testing.assert_allclose(found, np.array(expected.convert("RGB"), int), atol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rgb565-le", 4, 4, None), "takes 32 bytes, but this one has 24"),
        (("gray8", 4, 4, None), "takes 16 bytes, but this one has 24"),
        (("yuyv", 3, 4, 6), "takes 8 bytes, not 6"),
        (("nv12", 4, 4, None), "no frame format 'nv12'"),
        (("gray8", 0, 4, None), "outside the limit"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        frames.from_frame(bytes(24), *arguments, PAIR)
