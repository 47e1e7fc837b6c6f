"""Convolution: the windows of four positions as the lanes of one matrix product."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c import triples
from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    POSITION_SHIFT,
    ROOM,
    Affine,
    Integers,
    Numbers,
    product,
)
from omniflex_edge.backends.c.linear import Linear
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, Fields, Step, Values
from omniflex_edge.backends.c.ops.product import Product
from omniflex_edge.backends.c.ops.window import WindowStep
from omniflex_edge.backends.c.ops.winograd import Winograd
from omniflex_edge.backends.c.paths import Dsp, pad
from omniflex_edge.backends.c.schedule import LANES, Task, round_up
from omniflex_edge.graph import Node, Window, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

FEW_CHANNELS = 4
"""Up to here, a plain convolution with zeros in it beats a depthwise one."""
_FILL_BYTES = 12


class ConvStep(WindowStep):
    KERNEL, STAGE, CALL = "conv", "stem", "stage_stem(work, index, at)"

    @property
    def depth(self) -> int:
        return self.node.window.taps * self.layout.pitch(self.node.inputs[0])

    @property
    def scratch_bytes(self) -> int:
        path, rows = self.layout.path, round_up(self.node.channels, 4)
        sums = 0 if self.node.fused(self.layout) else 16 * min(rows, path.rows_at_once)
        return path.vector_bytes * path.padded(self.depth) + sums

    @property
    def sweeps(self) -> float:
        return max(self.extent[1] / LANES, 1)

    def task(self) -> Task:
        return replace(super().task(), scratch_bytes=self.scratch_bytes, lanes=LANES)

    def arrays(self, numbers: Numbers) -> Arrays:
        layout, fill = self.layout, numbers.get("fill")
        weights = layout.path.by_pitch(numbers["weights"], layout.graph.input_of(self.node)[2])
        fill = None if fill is None else pad(fill, 0, layout.path.multiple)
        return {**self.packed(numbers, weights), "fill": fill}

    def packed(self, numbers: Numbers, weights: Integers) -> Arrays:
        node, path = self.node, self.layout.path
        layer = Affine.of(numbers)._replace(weights=weights)
        short = not self.layout.graph.long_multipliers
        if node.in_triples(self.layout):
            return {"weights": triples.pack(layer, self.depth)}
        if isinstance(path, Dsp) and node.fused(self.layout):
            sliding_rows = node.window.size[0] * isinstance(self, Sliding)
            return {"weights": path.fuse(layer, _early_biases(self.layout), sliding_rows)}
        pack = path.blend if isinstance(path, Dsp) and _all_blend(self.layout) else path.matrix
        position = None
        if node.position:
            position = pad(numbers["position"].reshape(-1, node.channels), 1, path.multiple)
            position = pad(position, 0, LANES).reshape(-1, LANES, position.shape[1]).swapaxes(1, 2)
        scales = path.scales(layer.multiplier, layer.bias, short)
        return {"weights": pack(weights), "scales": scales, "position": position}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        own = self.node.scaling | {"channels": round_up(self.node.channels, 4)}
        if self.node.in_triples(self.layout):
            own |= {"channels": self.node.channels, "in_triples": 1}
        return super().fields(numbers, constants) | own

    def loops(self, turns: int) -> dict[str, int]:
        node, (down, along) = self.node, self.clear
        groups, channels = -(-self.positions(turns) // LANES), round_up(node.channels, 4)
        passes = 1 if node.fused(self.layout) else -(-channels // self.layout.path.rows_at_once)
        found = {"groups": groups, "calls": groups * passes, "inputs": groups * self.depth}
        found |= {"outputs": groups * channels, "products": groups * channels * self.depth}
        found["positioned"] = groups * channels * node.position
        if isinstance(self, Pointwise | Sliding):
            return found
        edges, taps = max(groups - down * max(along - LANES + 1, 0) // LANES, 0), node.window.taps
        if isinstance(self, Pixels):
            edges, taps = math.prod(self.extent[:2]) - down * along, self.depth
        rows = node.window.size[0]
        return found | {
            "window_rows": groups * rows,
            "edge_rows": edges * rows,
            "edge_taps": edges * taps,
        }

    def traits(self) -> set[str]:
        return {self.KERNEL, "position"} if self.node.position else {self.KERNEL}


class Pixels(ConvStep):
    """It reads an input of a few channels where it lies."""

    KERNEL, CALL = "pixels", "stage_stem_pixels(INPUT, work, index, at)"

    @property
    def depth(self) -> int:
        depth = self.node.depth(self.layout.graph)
        return depth if self.node.in_triples(self.layout) else self.layout.path.padded_depth(depth)

    @property
    def scratch_bytes(self) -> int:
        path = self.layout.path
        patches = (path.vector_bytes + LANES) * path.padded(self.depth) + _FILL_BYTES
        return max(super().scratch_bytes, patches)

    def arrays(self, numbers: Numbers) -> Arrays:
        # Lanes past the end of the map read padding, even where there is none.
        fill = np.resize(numbers.get("fill", np.int8(0)), _FILL_BYTES)
        return {**self.packed(numbers, numbers["weights"]), "fill": fill}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.layout.input_fields(self.node.inputs[0])


class Pointwise(ConvStep):
    KERNEL, STAGE, CALL = "pointwise", "pointwise", "stage_pointwise(work, index, at)"

    def task(self) -> Task:
        return replace(super().task(), reads_lanes=True)


class Sliding(ConvStep):
    """Three wide at a stride of 1, so that four neighbouring windows share their columns."""

    KERNEL, CALL = "sliding", "stage_stem_sliding(work, index, at->y++)"

    @property
    def scratch_bytes(self) -> int:
        return self.layout.path.vector_bytes * self.depth // 2


class Conv(Product):
    LOWERS = ops.Conv, ops.DepthwiseConv
    STEPS, FILES = (Pixels, Pointwise, ConvStep, Sliding, Winograd), ("triples", "conv")

    kind: Literal["conv"] = "conv"
    position: bool = False
    """Whether it has a bias for each position."""

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        op, shape = node.op, to.shape(node.inputs[0])
        assert isinstance(op, ops.Convolution)
        if op.window.covers(shape) or (
            isinstance(op, ops.DepthwiseConv) and shape[2] > FEW_CHANNELS
        ):
            return False
        after = to.sole_reader(node)
        biased = after and isinstance(after.op, ops.PositionBias) and op.activation == "linear"
        origins = (node, after) if after and biased and not to.quantized else (node,)
        to.add(cls, *origins, window=op.window, position=len(origins) > 1)
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        nodes = [step.node for step in layout.steps if isinstance(step, ConvStep)]
        in_triples = sum(node.in_triples(layout) for node in nodes)
        fused = sum(node.fused(layout) for node in nodes)
        return {
            "HAS_POSITION": any(node.position for node in nodes),
            "ROWS_AT_ONCE": layout.path.rows_at_once,
            "TRIPLE_STEPS": in_triples,
            "FUSED_STEPS": fused - in_triples,
            "UNFUSED_STEPS": len(nodes) - fused,
            "EARLY_BIASES": _early_biases(layout),
            "BLENDED_SUMS": _all_blend(layout),
        }

    def fused(self, layout: "Layout") -> bool:
        """Whether it is requantized within the product."""
        return not (self.position or self.shift) and self.blends(layout)

    def in_triples(self, layout: "Layout") -> bool:
        numbers = layout.numbers.get(self.name)
        if not (layout.for_speed and self.fused(layout)):
            return False
        fit = not numbers or triples.fit(numbers["weights"])
        return fit and triples.pay(self.depth(layout.graph), self.channels)

    def check(self, graph: "IntegerGraph") -> None:
        super().check(graph)
        if self.position and graph.long_multipliers:
            raise ValueError

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        position = {"position": ("int16", graph.shapes[self.name])} if self.position else {}
        return super().array_types(graph) | position

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        views = self.window.views(values[self.inputs[0]], numbers.get("fill", 0))
        sums = product(views.reshape(*views.shape[:3], -1), numbers["weights"])
        return self.requantize(graph, numbers, sums)

    def round(self, q: "Quantizer", layer: Linear, numbers: Numbers) -> None:
        if not self.position:
            super().round(q, layer, numbers)
            return
        offsets, finer = (
            q.network.weights_of(q.origins[self.name][1])["bias"],
            2 ** (AFFINE_SHIFT - POSITION_SHIFT),
        )
        largest = np.abs(offsets).max((0, 1))
        finest = np.maximum(
            (layer.reach() + largest) * 2**AFFINE_SHIFT / ROOM, largest * finer / 32767
        )
        scales = q.covering(self, finest)
        numbers["position"] = np.round(offsets / scales[0] * finer).astype(np.int16)
        q.add(self, numbers | layer.to_int8(*scales).named(), scales)

    def steps(self, layout: "Layout") -> Iterable[Step]:
        (source,), window, graph = self.inputs, self.window, layout.graph
        slides = (window.size[1], window.stride[1], graph.shapes[self.name][1] % LANES) == (3, 1, 0)
        if (
            source in graph.inputs
            and graph.inputs[source][2] <= FEW_CHANNELS
            and not window.dilated
        ):
            yield Pixels(layout, self, (), self.name)
        elif Winograd.suits(self, layout):
            yield Winograd(layout, self, self.inputs, self.name)
        else:
            slides &= not window.dilated and self.fused(layout) and not self.in_triples(layout)
            kind = Sliding if slides else ConvStep
            yield (Pointwise if window == Window() else kind)(layout, self, self.inputs, self.name)


@lru_cache(maxsize=8)
def _early_biases(layout: "Layout") -> bool:
    """Whether the fused convolutions' sums can all start from their biases, which saves adding."""
    fused = [node for node in layout.graph.nodes if isinstance(node, Conv) and node.fused(layout)]
    fit = all(node.blends(layout, with_bias=True) for node in fused)
    return bool(fused) and layout.graph.long_multipliers and fit


def _all_blend(layout: "Layout") -> bool:
    """Whether the convolutions that are not fused have blended weights all the same."""
    return all(node.blends(layout) for node in layout.graph.nodes if isinstance(node, Conv))
