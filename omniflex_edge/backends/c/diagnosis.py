"""How far each value in the C library is from its network's."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from omniflex_edge.backends.c.quantizer import Quantizer
from omniflex_edge.graph import Floats
from omniflex_edge.graph.arrays import split


def layer_errors(q: Quantizer, samples: Floats) -> list[tuple[str, str, float]]:
    """In running order: a value's name, its type in C, and its error as a per cent of its RMS."""
    squares: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(2))
    for sample in samples:
        for name, dtype, found, exact in _values(q, sample[None]):
            squares[name, dtype] += np.square(found - exact).mean(), np.square(exact).mean()
    return [
        (*key, 100 * (noise / max(size, 1e-12)) ** 0.5) for key, (noise, size) in squares.items()
    ]


def _values(q: Quantizer, sample: Floats) -> Iterator[tuple[str, str, Floats, Floats]]:
    found = q.program.trace(q.program.encode(sample))
    exact = q.network.trace(*split(sample, q.network.graph.inputs.values()))
    real = {x: (found[x] - zero) * scale for x, (scale, zero) in q.scales.items() if x in found}
    for node in q.network.graph.nodes:
        name, parts = node.name, q.lowering.features.get(node.name)
        label = f"{name} ({node.label})" if node.label else name
        if parts:
            pooled = np.concatenate([real[x][..., at : at + size] for x, at, size in parts], -1)
            yield label, "int16", pooled, exact[name].mean((1, 2), keepdims=True)
        elif name in real:
            yield label, "int32" if name in q.graph.outputs else "int8", real[name], exact[name]
