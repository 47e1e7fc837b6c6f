import struct

import numpy as np
import pytest
from PIL import Image

from omniflex_edge.datasets import Preprocessing, pictures
from omniflex_edge.support.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
GRAY = RGB[..., 0]
CLEAN = Image.fromarray(RGB)
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.fixture
def read(tmp_path):
    def read(image, name="a.png", shape=(12, 16, 3), **options):
        image.save(tmp_path / name, **options)
        return pictures.read(tmp_path / name, Preprocessing.for_shape(shape))

    return read


def scene(height, width):
    return CLEAN.resize((width, height), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "a.PNG", {}),
        ("RGB", "a.bmp", {}),
        ("RGB", "a.ppm", {}),
        ("RGB", "a.tif", {"compression": "tiff_lzw"}),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGB", "misnamed.jpg", {"format": "PNG"}),
        ("RGBA", "a.png", {}),
        ("CMYK", "a.tiff", {}),
    ],
)
def test_lossless_forms(read, mode, name, options):
    np.testing.assert_array_equal(read(CLEAN.convert(mode), name, **options), RGB, strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp"])
def test_palettes(read, name):
    image = Image.fromarray(np.arange(192, dtype=np.uint8).reshape(12, 16))
    image.putpalette(RGB.tobytes())
    np.testing.assert_array_equal(read(image, name, (6, 8, 3)), read(CLEAN, shape=(6, 8, 3)))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg(read, mode):
    pixels = read(CLEAN.convert(mode), "a.JPG", quality=100, subsampling=0)
    np.testing.assert_allclose(pixels, RGB.astype(int), atol=4)


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")]
)
def test_sixteen_bits(read, name, dtype):
    deep = Image.fromarray((GRAY.astype(int) * 257).clip(100).astype(dtype))
    np.testing.assert_array_equal(read(deep, name, (12, 16, 1))[..., 0], GRAY)


def test_transparency_lies_on_white(read):
    half = read(Image.new("RGBA", (2, 2), (0, 255, 0, 128)))
    assert half[0, 0].tolist() == [127, 255, 127]
    assert (read(Image.new("LA", (2, 2), (0, 0))) == 255).all()
    for mode in ("P", "L", "I;16"):
        assert (read(Image.new(mode, (2, 2)), transparency=0) == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize("orientation", TURNS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_exif_orientation(read, tmp_path, name, orientation, mode):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = CLEAN.convert(mode)
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {"lossless": True}
    pixels = read(upright.transpose(TURNS[orientation]), name, exif=exif, **options)
    expected = np.array(upright.convert("RGB"), int)
    np.testing.assert_allclose(pixels, expected, atol=4 * (name == "a.jpg"))
    assert pictures.upright_size(tmp_path / name) == (12, 16)


@pytest.mark.parametrize("shape", [(4, 4, 3), (5, 7, 1), (8, 6, 3), (30, 9, 1), (17, 40, 3)])
def test_firmware_that_follows_the_description_gets_the_same_pixels(read, shape):
    def means(old, new):
        weights = np.zeros((new, old))
        if new <= old:
            weights[((2 * np.arange(old) + 1) * new - 1) // (2 * old), np.arange(old)] = 1
        else:
            weights[np.arange(new), (2 * np.arange(new) + 1) * old // (2 * new)] = 1
        return weights / weights.sum(1, keepdims=True)

    source = RGB if shape[2] == 3 else np.round(RGB @ [[0.299], [0.587], [0.114]])
    expected = np.einsum("yh,xw,hwc->yxc", means(12, shape[0]), means(16, shape[1]), source)
    np.testing.assert_allclose(read(CLEAN, shape=shape), expected.round(), atol=1)
    description = Preprocessing.for_shape(shape).description
    assert f"{shape[0]} rows of {shape[1]} pixels" in description
    assert ("0.299 R" in description) == (shape[2] == 1)


def test_a_large_jpeg_is_decoded_at_reduced_scale_to_nearly_the_same_pixels(read, tmp_path):
    quick = read(scene(1201, 1603), "a.jpg").astype(int)
    with Image.open(tmp_path / "a.jpg") as whole:
        exact = read(whole, "b.bmp")
    assert 0 < np.abs(quick - exact).mean() < 4


def test_refusals(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"a\.tif.*no fixed range"):
        read(CLEAN.convert("F"), "a.tif")
    with pytest.raises(InputError, match="none of JPEG"):
        read(CLEAN, "a.jpg", format="EPS")
    with pytest.raises(InputError, match="neither gray nor RGB"):
        read(CLEAN, shape=(4, 4, 2))
    with pytest.raises(InputError, match="does not exist"):
        pictures.read(tmp_path / "absent.png", Preprocessing.for_shape((4, 4, 1)))


@pytest.mark.parametrize("side", [12_000, 60_000])
@pytest.mark.filterwarnings("error")
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "a.ppm").write_text(f"P6 {side} {side} 255 ")
    with pytest.raises(InputError, match="over 128,000,000 pixels"):
        pictures.read(tmp_path / "a.ppm", Preprocessing.for_shape((4, 4, 1)))


def test_a_mistyped_exif_tag_does_not_matter(read):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + resolution_as_text + bytes(4)
    pixels = read(CLEAN.transpose(TURNS[6]), "a.jpg", exif=exif, quality=100, subsampling=0)
    np.testing.assert_allclose(pixels, RGB.astype(int), atol=4)


def test_avif(read):
    smooth = scene(48, 64)
    pixels = read(smooth, "a.avif", (48, 64, 3), quality=100, subsampling="4:4:4")
    np.testing.assert_allclose(pixels, np.array(smooth, int), atol=4)


def test_heic_gets_advice_whatever_it_is_called(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(InputError, match=r"it is HEIC\. Convert it to JPEG, with"):
        pictures.read(tmp_path / "a.jpg", Preprocessing.for_shape((4, 4, 1)))


@pytest.mark.parametrize(
    ("shape", "middle"),
    [((12, 12, 3), RGB[:, 2:14]), ((5, 16, 3), RGB[3:8]), ((6, 6, 3), RGB[:, 2:14])],
)
def test_a_crop_takes_the_middle(read, tmp_path, shape, middle):
    expected = read(Image.fromarray(middle), shape=shape)
    CLEAN.save(tmp_path / "whole.png")
    found = pictures.read(tmp_path / "whole.png", Preprocessing.for_shape(shape, crop=True))
    np.testing.assert_array_equal(found, expected)
