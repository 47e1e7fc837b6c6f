"""Remembering what was emulated, until the code or the way of counting changes."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from omniflex_edge import __version__
from omniflex_edge.cortexm import cycles, helium, instructions, pipelines
from omniflex_edge.support.documents import Document
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import cache_dir, check_file, sha256

_D = TypeVar("_D", bound=Document)
_MAX_SOURCE_BYTES = 2**30
_COUNTING = cycles, helium, instructions, pipelines


def remembered(
    kind: type[_D], files: Iterable[Path], settings: object, make: Callable[[Path], _D]
) -> _D:
    """What `make` gives, in a scratch folder, for these files' contents and these settings."""
    key = [__version__, kind.KIND, settings]
    for file in (*files, *(Path(str(module.__file__)) for module in _COUNTING)):
        check_file(file, _MAX_SOURCE_BYTES)
        key.append(sha256(file))
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    path = cache_dir("measurements") / f"{digest[:32]}.json"
    with suppress(InputError):
        return kind.load(path)
    with tempfile.TemporaryDirectory() as scratch:
        found = make(Path(scratch))
    with suppress(OSError):  # a read-only cache only costs time
        found.save(path)
    return found
