import pytest

from omniflex_edge import InputError
from omniflex_edge.datasets.class_names import read

NAMES = ("cat", "big dog", "émeu")


@pytest.fixture
def from_file(tmp_path):
    def run(text, count=3, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return read(str(tmp_path / "labels.txt"), count)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\némeu",
        "cat \r\nbig dog\r\n\r\némeu\r\n\r\n",
        "0 cat\n1 big dog\n2 émeu\n",
        "1 big dog\n2 émeu\n0 cat\n",
        "1. cat\n2. big dog\n3. émeu\n",
        '0,cat\n1,"big dog"\n2,émeu\n',
        'cat, "big dog", émeu\n',
        "cat;big dog;émeu\n",
        '"cat",\n"big dog",\n"émeu"\n',
        "labels = ['cat', \"big dog\", 'émeu']\n",
        '[\n  "cat",\n  "big dog",\n  "\\u00e9meu"\n]',
        '{"1": "big dog", "0": "cat", "2": "émeu"}',
        "{0: 'cat', 1: 'big dog', 2: 'émeu'}",
        '{"big dog": 1, "cat": 0, "émeu": 2}',
        '{"labels": ["cat", "big dog", "émeu"]}',
        'const char *names[3] = {"cat", "big dog", "émeu"};',
    ],
)
def test_names_as_people_save_them(from_file, text, encoding):
    assert from_file(text, encoding=encoding) == NAMES


@pytest.mark.parametrize(
    "names", [("0 fingers", "1 finger", "2 fingers"), ("5 euro", "10 euro", "1 cent"), tuple("201")]
)
def test_numbers_that_belong_to_the_names_stay(from_file, names):
    assert from_file("\n".join(names)) == names


@pytest.mark.parametrize("text", ["crane\ndusk\ncrane\nnoon", "0 crane\n1 dusk\n2 crane\n3 noon"])
def test_equal_names_are_told_apart(from_file, text):
    assert from_file(text, 4) == ("crane (0)", "dusk", "crane (2)", "noon")


def test_names_as_text_or_a_list():
    assert read("cat, big dog,émeu", 3) == read(NAMES, 3) == NAMES
    assert len(read(",".join(f"class{n}" for n in range(1000)), 1000)) == 1000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a,b", "gives 2 class names, but the model has 3"),
        ("a,,b", "an empty"),
        ("missing.txt", "missing.txt does not exist"),
    ],
)
def test_names_that_do_not_suit(given, cause):
    with pytest.raises(InputError, match=cause):
        read(given, 3)


def test_another_encoding_is_named(from_file):
    with pytest.raises(InputError, match="not UTF-8"):
        from_file("\n".join(NAMES), encoding="cp1252")
