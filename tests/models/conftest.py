import pytest

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem

SHAPES = {
    "omnivig": ("omnivig", (9, 7, 3), "5x3s2,6x2s1", 4, True),
    "flexivit": ("flexivit", (10, 9, 1), "6x7s4", 3, False),
    "hybrid": ("hybrid", (7, 6, 2), "4x3s1,8x3s2", 2, True),
}


@pytest.fixture(params=SHAPES)
def spec(request):
    """Each model, in a shape with odd sizes and uneven padding."""
    model, shape, stem, heads, position = SHAPES[request.param]
    return ModelSpec.create(
        model=model,
        input_shape=shape,
        classes=5,
        stem=parse_stem(stem),
        heads=heads,
        position=position,
    )
