"""What a graph from someone else's file may hold, and the words for what it may not."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from omniflex_edge.graph import Graph, ops
from omniflex_edge.support.documents import describe
from omniflex_edge.support.errors import InputError, UnavailableError

MAX_LAYERS = 2048
MAX_CHANNELS = 16384
MAX_ENDS = 32
MAX_OPERATIONS = 10**10
"""MACs and pooling steps for one sample."""
MAX_ELEMENTS = 2**26
"""Of all the values of one sample together, and of the windows that one convolution reads."""


def check_size(graph: Graph) -> None:
    """Refuse a graph that would take too long or too much memory to run, before it runs."""
    macs = graph.macs
    operations, windows = sum(macs.values()), 0
    for node in graph.nodes:
        size, channels = math.prod(graph.shapes[node.name]), graph.shapes[node.name][-1]
        if isinstance(node.op, ops.Pool):
            operations += size * node.op.window.taps
        if isinstance(node.op, ops.Conv):
            windows = max(windows, macs[node.name] // channels)
        if node.op.weight_shapes(*graph.input_shapes(node)) and node.inputs:
            within(channels, MAX_CHANNELS, "channels in one layer")
    within(operations, MAX_OPERATIONS, "operations for each sample")
    within(windows, MAX_ELEMENTS, "values in one convolution's windows")


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Make whatever a file's content causes an `InputError` that names the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (UnavailableError, OSError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{path} cannot be imported: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be imported: {reason(error)}") from error
    except Exception as error:  # A file of another form than its format's fails in many ways.
        cause = f"{type(error).__name__}: {reason(error)}"
        raise InputError(f"{path} is damaged, or no model at all ({cause})") from error


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"it has {count:,} {what}; the limit is {limit:,}")


def reason(error: Exception) -> str:
    """The cause of an error as one short line, safe to print."""
    text = describe(error) if isinstance(error, ValidationError) else str(error).strip()
    return printable(text.partition("\n")[0], 300)


def printable(text: object, length: int = 60) -> str:
    return "".join(filter(str.isprintable, str(text)[:length]))


class Refusals:
    """Gathers everything that is unsupported, so that one message can name it all."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, place: str) -> None:
        self._places[what].append(place)

    def check(self) -> None:
        lines = []
        for what, places in self._places.items():
            more = f" and {len(places) - 3} more" if len(places) > 3 else ""
            lines.append(f"\n  {what} ({', '.join(places[:3])}{more})")
        if lines:
            raise InputError("these are not supported (see docs/importing.md):" + "".join(lines))
