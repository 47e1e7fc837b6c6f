"""Making a report fit to be passed on: it must not tell where things lie on this machine."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from omniflex_edge.support.documents import Record
from omniflex_edge.support.files import home, shown_path

_R = TypeVar("_R", bound=Record)


def without_paths(record: _R, paths: Collection[str | Path] = ()) -> _R:
    """`record` with `shown_path` applied to `paths`, and to any absolute path, in all its texts."""
    known = {str(path): shown_path(path, paths) for path in paths}
    named = [re.escape(p) for p in sorted(known, key=len, reverse=True) if p != known[p]]
    # A path in a message ends at a space, unless that is in the name of one of these folders.
    starts = "|".join(re.escape(str(folder)) for folder in (Path.cwd(), home()))
    other = rf"(?:{starts}|/|[A-Za-z]:\\)[^\s'\"(),:;]*"
    pattern = re.compile(rf"(?<![\w/.:~-])(?:{'|'.join([*named, other])})(?!\w|\.[\w.])")

    def shown(match: re.Match[str]) -> str:
        # Nodes of an ONNX graph have names such as /stem/Conv.
        top = Path(match[0]).parts[:2]
        real = len(top) == 2 and os.path.isdir(Path(*top))  # noqa: PTH112
        return known.get(match[0]) or (shown_path(match[0]) if real else match[0])

    def changed(value: Any) -> Any:
        if isinstance(value, Record):
            return value.model_copy(update={name: changed(field) for name, field in value})
        if type(value) is tuple:
            return tuple(map(changed, value))
        if isinstance(value, str):
            return pattern.sub(shown, value)
        return value

    return changed(record)
