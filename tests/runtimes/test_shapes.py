import pytest

from omniflex_edge import InputError
from omniflex_edge.runtimes import shapes

STREAMING = {"input": ["batch", "sequence"], "state": [2, "batch", 128], "rate": []}


def test_shapes_as_people_type_them():
    typed = ["a=1x512", " b = 1 X 512 ", "c=1,512", "d:0=1×512", "e=f=1x512"]
    assert shapes.parse(typed) == dict.fromkeys(["a", "b", "c", "d:0", "e=f"], (1, 512))


@pytest.mark.parametrize(
    "typed",
    [["1x512"], ["a="], ["a=0x4"], ["a=-1x4"], ["a=1xN"], ["a=99999x99999"], ["a=1", "a=2"]],
)
def test_a_bad_shape_is_refused(typed):
    with pytest.raises(InputError):
        shapes.parse(typed)


@pytest.mark.parametrize(
    ("given", "batch"), [({"input": (3, 512)}, 3), ({"sequence": (512,)}, None)]
)
def test_dimensions_of_one_name_get_one_size(given, batch):
    expected = {"input": (batch, 512), "state": (2, batch, 128), "rate": ()}
    assert shapes.resolve(STREAMING, given) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "as in --shape input=1xN"),
        ({"input": (512,)}, "is batch x sequence, and --shape gives 512"),
        ({"state": (3, 1, 128)}, "is 2 x batch x 128, and --shape gives 3 x 1 x 128"),
        ({"input": (1, 512), "state": (2, 4, 128)}, "'batch' two different sizes"),
    ],
)
def test_shapes_that_do_not_fit_are_named(given, cause):
    with pytest.raises(InputError, match=cause):
        shapes.resolve(STREAMING, given)
