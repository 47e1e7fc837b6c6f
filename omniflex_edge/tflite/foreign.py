"""What a graph from someone else's file may hold, and the words for what it may not."""

import math
from collections import defaultdict
from pathlib import Path

from pydantic import ValidationError

from omniflex_edge.graph import Graph, ops
from omniflex_edge.support import files
from omniflex_edge.support.documents import describe
from omniflex_edge.support.errors import InputError

MAX_LAYERS = 512
MAX_CHANNELS = 2048
MAX_OPERATIONS = 10**10
"""MACs and pooling steps for one image. Attention has limits of its own."""
MAX_ELEMENTS = 2**26
"""Of all the maps of one image together, and of the windows that one convolution reads."""


def check_size(graph: Graph) -> None:
    """Refuse a graph that would take too long or too much memory to run, before it runs."""
    macs, windows = graph.macs, 0
    operations = sum(macs[n.name] for n in graph.nodes if not isinstance(n.op, ops.SelfAttention))
    for node in graph.nodes:
        rows, columns, channels = graph.shapes[node.name]
        if isinstance(node.op, ops.MaxPool | ops.AveragePool):
            operations += rows * columns * channels * node.op.window.taps
        if isinstance(node.op, ops.Conv):
            windows = max(windows, macs[node.name] // channels)
    within(len(graph.nodes), MAX_LAYERS, "layers")
    within(max(shape[2] for shape in graph.shapes.values()), MAX_CHANNELS, "channels in one layer")
    within(operations, MAX_OPERATIONS, "operations for each image")
    within(sum(map(math.prod, graph.shapes.values())), MAX_ELEMENTS, "values for each image")
    within(windows, MAX_ELEMENTS, "values in one convolution's windows")


def origin(path: Path) -> str:
    return f"the file {printable(path.name, 255)} (SHA-256 {files.sha256(path)})"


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
