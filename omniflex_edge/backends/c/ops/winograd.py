"""A 3x3 convolution in Winograd's form, which spends flash and RAM on fewer multiplications."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from omniflex_edge.backends.c.arithmetic import SUM_LIMIT, Numbers, largest_sums
from omniflex_edge.backends.c.ops.base import Arrays, Fields
from omniflex_edge.backends.c.ops.window import WindowStep
from omniflex_edge.backends.c.paths import Dsp, pad, side_by_side
from omniflex_edge.backends.c.schedule import LANES, Task, round_up

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout

_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
"""Of the weights along one axis. It is doubled to be whole, so sums come out four times over."""
_TERMS = 16
_SUMS_BYTES = _TERMS * 2 * LANES * 4


class Winograd(WindowStep):
    KERNEL, STAGE, CALL = "winograd", "stem", "stage_stem_winograd(work, index, at)"
    FILES = ("winograd",)

    @classmethod
    def suits(cls, node: Any, layout: "Layout") -> bool:
        window, numbers = node.window, layout.numbers.get(node.name)
        plain = (window.size, window.stride) == ((3, 3), (1, 1)) and not window.dilated
        if not (layout.for_speed and isinstance(layout.path, Dsp) and plain) or node.position:
            return False
        if numbers and 4 * largest_sums(numbers["weights"]).max() > SUM_LIMIT:
            return False
        rows, columns, _ = layout.graph.shapes[node.name]
        if columns % 2:
            return False
        # Cycles on an M4, roughly. Tiles that hang over the map's edge cost as much as others.
        inputs, outputs = layout.pitch(node.inputs[0]), layout.pitch(node.name)
        tiles = round_up(rows, 2) * round_up(columns, 2 * LANES) // 4
        own = tiles * (_TERMS * inputs * outputs + 50 * inputs + 130 * outputs)
        return own < 0.9 * rows * columns * (9 * inputs * outputs + 8 * inputs + 7 * outputs)

    @property
    def sweeps(self) -> float:
        return -(-self.extent[1] // (2 * LANES))

    def task(self) -> Task:
        vectors = _TERMS * self.layout.path.vector_bytes * self.layout.pitch(self.inputs[0])
        return replace(
            super().task(), scratch_bytes=vectors + _SUMS_BYTES, lanes=2 * self.extent[1]
        )

    def arrays(self, numbers: Numbers) -> Arrays:
        path = self.layout.path
        assert isinstance(path, Dsp)
        weights = numbers["weights"].reshape(3, 3, -1, self.node.channels)
        terms = np.einsum("iy,jx,yxcr->ijcr", _TRANSFORM, _TRANSFORM, weights)
        matrices = [path.halves(term) for term in terms.reshape(_TERMS, *terms.shape[2:])]
        # Tiles past the map's edge read padding, even where there is none.
        fill = numbers.get("fill", np.zeros(weights.shape[2], np.int8))
        scales = path.scales(numbers["multiplier"], numbers["bias"], short=False).astype("<i4")
        return {
            "weights": side_by_side([*matrices, scales], len(scales) // 2),
            "fill": pad(fill, 0, path.multiple),
        }

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.node.scaling
