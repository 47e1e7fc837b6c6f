"""A .tflite file that was written out as a C array, by `xxd -i` or a tool like it."""

import json
import re

from omniflex_edge.support.errors import InputError

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino", ".txt")

_IGNORED = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\r\n]*|#[^\r\n]*|\\(?=[\r\n])", re.DOTALL)
_LISTS = re.compile(r"\{([^{}]*)(\}?)")
_NUMBER = re.compile(
    r"(?:\([\w ]{1,20}\) ?)?(-?) ?(?:0x([0-9a-f]{1,8})|0([0-7]{0,8})|([1-9][0-9]{0,8}))u?", re.I
)
_INCLUDED = re.compile(r'INCBIN\s*\(\s*\w+\s*,\s*"([^"\r\n]{1,200})"')


def model_bytes(source: bytes, name: str) -> bytes:
    """The one array in `source` that holds a model. `name` stands for the file in messages."""
    # Windows PowerShell saves redirected output as UTF-16.
    text = _IGNORED.sub(" ", source.decode(json.detect_encoding(source), "replace"))
    # From standard input, xxd writes the numbers alone.
    lists = _LISTS.findall(text) or [(text, "}")]
    models = [(numbers, end) for numbers, end in lists if _is_model(numbers)]
    if len(models) > 1:
        raise InputError(f"{name} holds {len(models)} models: give each a file of its own")
    if not models:
        raise InputError(f"{name} holds no .tflite model as a C array{_advice(text)}")
    numbers, end = models[0]
    if not end:
        raise InputError(f"{name} is cut short: its array has no closing brace")
    words = numbers.rstrip().removesuffix(",").split(",")
    values = {word: _byte(word) for word in set(words)}
    if None in values.values():
        place, word = next(pair for pair in enumerate(words) if values[pair[1]] is None)
        raise InputError(f"{name}: item {place:,} of the array, {word.strip()[:20]!r}, is no byte")
    return bytes(values[word] or 0 for word in words)


def _is_model(numbers: str) -> bool:
    return list(map(_byte, numbers.split(",", 8)[4:8])) == list(b"TFL3")


def _byte(word: str) -> int | None:
    if not (match := _NUMBER.fullmatch(word.strip())):
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    base = 16 if hexadecimal else 10 if decimal else 8
    value = int(sign + (hexadecimal or decimal or octal or "0"), base)
    return value % 256 if -128 <= value < 256 else None


def _advice(text: str) -> str:
    if included := _INCLUDED.search(text):
        return f": it only includes {included[1]}, so name that file"
    if re.search(r"\bEI_(CLASSIFIER|MAX)_", text):
        return ": in Edge Impulse, deploy without the EON Compiler, or download the int8 .tflite"
    if re.search(r"\bextern\b", text):
        return ": if it only declares one, name the file that has the numbers"
    return ""
