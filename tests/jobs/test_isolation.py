import os

import pytest

from omniflex_edge import InputError, UnavailableError
from omniflex_edge.jobs import isolation
from omniflex_edge.support.units import parse_size


def test_results_and_errors_come_back():
    assert isolation.call("Asking", os.getpid) != os.getpid()
    with pytest.raises(InputError, match="is not a size"):
        isolation.call("Parsing", parse_size, "much")


def test_an_abort_becomes_an_error():
    with pytest.raises(UnavailableError, match=r"The converter crashed its process \(Abort"):
        isolation.call("The converter", os.abort)


def test_a_librarys_chatter_stays_off_both_streams(capfd):
    assert isolation.call("Talking", os.write, 1, b"chatter") == 7
    assert isolation.call("Talking", os.write, 2, b"chatter") == 7
    assert capfd.readouterr() == ("", "")
