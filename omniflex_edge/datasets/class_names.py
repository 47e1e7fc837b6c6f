"""A model's class names, as `--class-names` gives them."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError

_MAX_BYTES = 2**20
_QUOTED = r"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')"""
_LITERAL = re.compile(r"(?:[\w\s*\[\]:<>,]*=\s*|\s*)[\[{(](.*)[\]})]\s*;?\s*", re.DOTALL)


def read(given: str | os.PathLike[str] | Sequence[str], count: int) -> tuple[str, ...]:
    """From a list, from `cat,dog`, or from a file. Equal names get their numbers after them."""
    source = "--class-names"
    if not isinstance(given, str | os.PathLike):
        names = [str(name) for name in given]
    elif isinstance(given, str) and "," in given and (len(given) > 255 or not Path(given).exists()):
        names = _parse(given)
    else:
        source, content = str(given), files.read_bytes(Path(given), _MAX_BYTES)
        try:
            names = _parse(content.decode(json.detect_encoding(content)))
        except UnicodeDecodeError:
            raise InputError(f"{source} is not UTF-8 text: save it as that") from None
    names = [" ".join(name.split()) for name in names]
    if len(names) != count:
        raise InputError(f"{source} gives {len(names)} class names, but the model has {count}")
    if not all(name and name.isprintable() for name in names):
        raise InputError(f"{source} gives an empty or unprintable name")
    uses = Counter(names)
    return tuple(f"{name} ({n})" if uses[name] > 1 else name for n, name in enumerate(names))


def _parse(text: str) -> list[str]:
    if (literal := _LITERAL.fullmatch(text)) and re.search(_QUOTED, literal[1]):
        return _from_literal(literal[1])
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1:
        return _fields(lines[0].strip("[]"))
    # Teachable Machine and Coral put each class's number before its name.
    numbered = [re.fullmatch(r"(\d{1,6})(?:\s*[:,;]|[.)]?\s)\s*(\S.*)", line) for line in lines]
    pairs = [(int(match[1]), match[2]) for match in numbered if match]
    names = _in_order(pairs) if len(pairs) == len(lines) else None
    # In `0 fingers`, `1 finger`, `2 fingers`, the numbers are part of the names.
    if names and 2 * max(Counter(name.removesuffix("s") for name in names).values()) <= max(
        len(names), 2
    ):
        lines = names
    return [_unquoted(line.removesuffix(",")) for line in lines]


def _from_literal(text: str) -> list[str]:
    """The inside of a list or a dictionary in JSON, Python or C. It is never evaluated."""
    words = [
        _unescaped(m[1] or m[2] or "") if m[3] is None else m[3]
        for m in re.finditer(rf"{_QUOTED}|(\d+)", text)
    ]
    if ":" not in re.sub(_QUOTED, "", text):
        return words
    for numbers, names in ((words[::2], words[1::2]), (words[1::2], words[::2])):
        if len(numbers) == len(names) and all(number.isdecimal() for number in numbers):
            return _in_order(list(zip(map(int, numbers), names, strict=True))) or []
    return words[1:]  # {"labels": [...]}


def _in_order(pairs: list[tuple[int, str]]) -> list[str] | None:
    """The names by their numbers, if those count up from 0 or 1."""
    numbers = sorted(number for number, _ in pairs)
    counts = numbers in (list(range(first, first + len(pairs))) for first in (0, 1))
    return [name for _, name in sorted(pairs)] if counts else None


def _fields(line: str) -> list[str]:
    delimiter = next((mark for mark in ",;\t" if mark in line), ",")
    return next(
        csv.reader([line.removesuffix(delimiter)], delimiter=delimiter, skipinitialspace=True)
    )


def _unquoted(name: str) -> str:
    return name[1:-1] if re.fullmatch(_QUOTED, name) else name


def _unescaped(word: str) -> str:
    try:
        return json.loads(f'"{word}"')
    except ValueError:
        return re.sub(r"\\(.)", r"\1", word)
