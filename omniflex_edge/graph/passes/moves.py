"""The fewest gathers and transposes that put a map's elements where they are wanted."""

import hashlib
import math

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Shape
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.quantization import Weight, real


class Mover:
    def __init__(self, maps: Draft) -> None:
        self._maps = maps
        self._constants: dict[str, np.ndarray] = {}
        self._made: dict[tuple[str, Shape, bytes], str] = {}

    def constant(self, value: Weight) -> str:
        """A name for a constant, which gets a node only in the arrangements that are wanted."""
        name = f"constant/{len(self._constants)}"
        self._constants[name] = real(value).ravel()
        self._maps.shapes[name] = 1, 1, len(self._constants[name])
        return name

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def get(self, source: str, wanted: np.ndarray) -> str:
        """A map whose element at each place is the one of `source` that `wanted` numbers there."""
        key = source, wanted.shape, hashlib.sha256(wanted.astype(np.int32).tobytes()).digest()
        if key not in self._made:
            self._made[key] = self._make(source, wanted)
        return self._made[key]

    def _make(self, source: str, wanted: np.ndarray) -> str:
        if source in self._constants:
            value = self._constants[source][wanted]
            return self._maps.add(ops.Constant(shape=value.shape), [], {"value": value}).name
        shape = self._maps.shapes[source]
        places = np.unravel_index(wanted, shape)
        lines = [_line(place, axis) for axis, place in enumerate(places)]
        if (np.ravel_multi_index(np.ix_(*lines), shape) == wanted).all():
            return self._gather(source, lines)
        if wanted.size == math.prod(shape) and (move := _permutation(wanted)):
            return self._maps.add(move, [source]).name
        # What is only repeated or shuffled along an axis is gathered after the rest is in place.
        uniques = [
            np.unique(_line(wanted, a), return_index=True, return_inverse=True) for a in range(3)
        ]
        core, back = wanted[np.ix_(*(u[1] for u in uniques))], [u[2] for u in uniques]
        if not np.array_equal(core, wanted) and np.array_equal(core[np.ix_(*back)], wanted):
            return self._gather(self.get(source, core), back)
        # What is left out of the source goes first.
        used = [np.unique(place) for place in places]
        if (smaller := tuple(map(len, used))) != shape:
            inside = [np.searchsorted(u, place) for u, place in zip(used, places, strict=True)]
            return self.get(self._gather(source, used), np.ravel_multi_index(inside, smaller))
        flat = self.get(source, np.arange(math.prod(shape)).reshape(1, 1, -1))
        picked = self.get(flat, wanted.reshape(1, 1, -1))
        return self.get(picked, np.arange(wanted.size).reshape(wanted.shape))

    def _gather(self, source: str, lines: list[np.ndarray]) -> str:
        pairs = zip(lines, self._maps.shapes[source], strict=True)
        indices = [None if np.array_equal(line, range(n)) else line.tolist() for line, n in pairs]
        return (
            self._maps.add(ops.Gather(indices=indices), [source]).name if any(indices) else source
        )


def _line(array: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(array, axis, 0)[:, 0, 0]


def _permutation(wanted: np.ndarray) -> ops.Reshape | ops.Transpose | None:
    """The transpose that gives this order, found by taking off its innermost axis each time."""
    rest, lengths, strides = wanted.ravel(), list[int](), list[int]()
    while len(rest) > 1:
        steps = np.diff(rest)
        length = int(np.append(steps != steps[0], True).argmax()) + 1
        if len(rest) % length or (np.diff(rest.reshape(-1, length)) != steps[0]).any():
            return None
        rest, lengths, strides = rest[::length], [length, *lengths], [int(steps[0]), *strides]
    axes = np.argsort(strides)[::-1]
    op = ops.Transpose(
        split=[lengths[axis] for axis in axes], order=axes.argsort().tolist(), shape=wanted.shape
    )
    if not np.array_equal(op.sources((wanted.size,)), wanted):
        return None
    return op if len(lengths) > 1 else ops.Reshape(shape=wanted.shape)
