"""Turning names, users' text and numbers into C source that means only what it should."""

import re
import textwrap
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from omniflex_edge.support.errors import InputError


def check_prefix(name: str) -> str:
    """Refuse a `--name` that cannot begin C identifiers and file names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError(
            f"the name {name!r} cannot begin a C identifier: use a letter, then up to 39 letters, "
            "digits or underscores"
        )
    return name


def string(text: str) -> str:
    """A string literal. Octal escapes rule out quotes, trigraphs and comment markers alike."""
    plain = re.compile(rb"[A-Za-z0-9 _.,:;+=()<>\[\]-]")
    encoded = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(b.decode() if plain.match(b) else f"\\{b[0]:03o}" for b in encoded) + '"'


def comment(text: str) -> str:
    """Any text, made safe and wrapped to continue a block comment."""
    # A backslash, or its trigraph, at the end of a line could join "*" to "/" on the next.
    text = "".join(c if c.isascii() and c.isprintable() and c not in "\\?" else " " for c in text)
    return "\n * ".join(textwrap.wrap(re.sub(r"\*(?=/)|/(?=\*)", r"\g<0> ", text), 92))


def numbers(values: Iterable[int], per_line: int = 16) -> str:
    """The inside of an array initializer."""
    words = [f"{int(value)}," for value in values]
    lines = (" ".join(words[start : start + per_line]) for start in range(0, len(words), per_line))
    return "\n".join("    " + line for line in lines)


def real(value: float) -> str:
    """A float literal that reads back as the same float32."""
    return f"{value:.8e}f"


def templates(package: str, folder: str = "templates") -> Environment:
    """The Jinja templates in a package's `templates/`, with the functions above as filters."""
    environment = Environment(
        loader=PackageLoader(package, folder),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(string=string, comment=comment, numbers=numbers, real=real)
    return environment
