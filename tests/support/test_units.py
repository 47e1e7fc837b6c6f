import pytest

from omniflex_edge import InputError
from omniflex_edge.support.units import format_count, format_time, parse_size, parse_time_ms


@pytest.mark.parametrize("text", ["96KiB", "96 kB", " 96k ", "98304", 98304, "0.09375MiB"])
def test_sizes_as_people_type_them(text):
    assert parse_size(text) == 98304


@pytest.mark.parametrize("text", ["50ms", "50 MS", "0.05s", "50000µs", 50, 50.0])
def test_times_as_people_type_them(text):
    assert parse_time_ms(text) == pytest.approx(50)


@pytest.mark.parametrize("text", ["", "-1k", "1,5M", "96 kbit", "nan", "1e9"])
def test_what_is_not_a_size(text):
    with pytest.raises(InputError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize("size", ["250", " 250 ", "1.5", "4096", 250])
def test_a_small_size_needs_its_unit(size):
    with pytest.raises(InputError, match="has no unit"):
        parse_size(size)


def test_a_small_size_that_is_surely_meant_is_taken():
    assert list(map(parse_size, ["0", 0, "250B", "4097", 1452])) == [0, 0, 250, 4097, 1452]


@pytest.mark.parametrize("text", ["50", "fast", "5m", float("nan"), -1])
def test_what_is_not_a_time(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time_ms(text)


def test_rounding_up_moves_to_the_next_unit():
    assert (format_count(999_999), format_time(999.9)) == ("1 M", "1 s")
