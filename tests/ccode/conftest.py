import pytest

from tests.ccode import cases


@pytest.fixture(scope="session")
def small():
    """Two convolutions, a position bias and both branches: every kernel is in use."""
    return cases.quantized(cases.SMALL)
