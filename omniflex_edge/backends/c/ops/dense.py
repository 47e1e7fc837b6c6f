"""A dense layer on a whole map."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import ROOM, Integers, Numbers, product
from omniflex_edge.backends.c.linear import Linear
from omniflex_edge.backends.c.ops.base import Arrays, Fields, Step, Values
from omniflex_edge.backends.c.ops.head import Head
from omniflex_edge.backends.c.ops.product import Product
from omniflex_edge.backends.c.paths import Dsp, pad, side_by_side
from omniflex_edge.backends.c.schedule import Task, round_up
from omniflex_edge.graph import Node, Shape, Window, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_ROWS_AT_ONCE = 16
_FEW_WEIGHTS = 8192
"""Up to here, unrolling would add more to the flash than it takes from the time."""


class DenseStep(Step):
    KERNEL, STAGE, CALL, WHOLE = (
        "dense",
        "dense",
        "stage_dense(work, index, (int32_t *)OUTPUT)",
        True,
    )

    @property
    def depth(self) -> int:
        return self.layout.graph.positions(self.node) * self.layout.pitch(self.inputs[0])

    def task(self) -> Task:
        rows = min(round_up(self.node.channels, 4), _ROWS_AT_ONCE)
        scratch = 4 * _ROWS_AT_ONCE + 2 * self.depth if _widens(self.layout) else 4 * rows
        return replace(super().task(), scratch_bytes=scratch)

    def arrays(self, numbers: Numbers) -> Arrays:
        path = self.layout.path
        weights = path.by_pitch(numbers["weights"], self.layout.graph.input_of(self.node)[2])
        scales = pad(np.stack([numbers["multiplier"], numbers["bias"]], axis=1), 0, 2)
        if isinstance(path, Dsp) and _all_blend(self.layout):
            tiles = path.blend(weights).reshape(-1, 2, len(weights) // 2, 4)
            parts = [tiles.swapaxes(1, 2), *pad(scales, 0, 4).astype("<i4").T]
            return {"weights": side_by_side(parts, len(tiles))}
        block = {"portable": 1, "dsp": 4, "helium": 16}[path.name]
        blocks = pad(weights, 1, 4).reshape(len(weights) // block, block, -1, 4)
        return {"weights": blocks.transpose(2, 0, 3, 1), "scales": scales}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.node.scaling

    def loops(self, turns: int) -> dict[str, int]:
        channels = self.node.channels
        return {"outputs": channels, "products": self.depth * round_up(channels, 4)}


class Dense(Product):
    LOWERS = ops.Dense, ops.Conv, ops.DepthwiseConv
    STEPS, FILES = (DenseStep,), ("dense",)

    kind: Literal["dense"] = "dense"

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        """It comes after the convolutions, which leave it those whose window is the whole map."""
        if not Head.suits(node, to):
            to.add(cls, node)
            if to.gives_sums(node):
                to.outputs[node.name] = node.name
        return not Head.suits(node, to)

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        weights = sum(node.depth(layout.graph) * node.channels for node in nodes)
        return {
            "BLENDED_DENSE": _all_blend(layout),
            "DENSE_ROWS": _ROWS_AT_ONCE,
            "WIDE_DENSE": _widens(layout),
            "DENSE_UNROLL": 16 if _widens(layout) else 4 if weights > _FEW_WEIGHTS else 1,
        }

    def depth(self, graph: "IntegerGraph") -> int:
        return math.prod(graph.input_of(self))

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return 1, 1, self.channels

    def check(self, graph: "IntegerGraph") -> None:
        if self.window != Window() or graph.largest_feature(self.inputs[0]):
            raise ValueError
        graph.check_sums_output(self)

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        x = values[self.inputs[0]]
        return self.requantize(
            graph, numbers, product(x.reshape(len(x), 1, 1, -1), numbers["weights"])
        )

    def round(self, q: "Quantizer", layer: Linear, numbers: Numbers) -> None:
        if self.name in q.graph.outputs:
            scales = q.wide(self, layer.reach().max() / ROOM)
            q.add(self, layer.round(scales[0]).named(), scales)
        else:
            super().round(q, layer, numbers)


def _all_blend(layout: "Layout") -> bool:
    return all(node.blends(layout) for node in layout.graph.nodes if isinstance(node, Dense))


def _widens(layout: "Layout") -> bool:
    """Whether the input is widened once, and not again for each four rows."""
    return layout.for_speed and _all_blend(layout)
