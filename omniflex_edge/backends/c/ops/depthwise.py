"""Depthwise convolution."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import combinations
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import Affine, Integers, Numbers
from omniflex_edge.backends.c.ops.base import Arrays, Fields, Step, Values
from omniflex_edge.backends.c.ops.conv import FEW_CHANNELS
from omniflex_edge.backends.c.ops.product import Product
from omniflex_edge.backends.c.ops.select import Select
from omniflex_edge.backends.c.ops.window import TapStep
from omniflex_edge.backends.c.paths import Dsp, Helium, pad, side_by_side
from omniflex_edge.backends.c.schedule import Task, round_up
from omniflex_edge.graph import Node, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph

_TILE_CYCLES = {1: 32, 4: 88, 5: 104, 6: 119}
"""By a tile's width, for one channel on an M4. 1 is the plain kernel."""
_WEIGHTS_PER_WIDTH = 12_000
"""Each width takes about 1 KiB of code, which a smaller model would notice."""


class DepthwiseStep(TapStep):
    KERNEL, STAGE, CALL = "depthwise", "depthwise", "stage_depthwise(work, index, at->y++)"

    @property
    def sweeps(self) -> float:
        return self.extent[1]

    def task(self) -> Task:
        return replace(super().task(), scratch_bytes=4 * self.depth + self.pitch)

    def arrays(self, numbers: Numbers) -> Arrays:
        path, layer = self.layout.path, Affine.of(numbers)
        short = not self.layout.graph.long_multipliers
        fill = pad(numbers["fill"], 0, path.multiple) if "fill" in numbers else None
        scales = pad(path.scales(layer.multiplier, layer.bias, short), 0, self._group)
        taps = pad(layer.weights, 1, self._group).reshape(self.depth, -1, self._group)
        if isinstance(path, Helium):
            multiplier, bias = scales.astype("<i4").reshape(-1, 4, 2, 2).transpose(3, 0, 2, 1)
            parts = [taps.transpose(1, 0, 2), multiplier]
            parts.insert(len(parts) if short else 0, bias)
            return {"weights": side_by_side(parts, len(bias)), "fill": fill}
        if not isinstance(path, Dsp):
            return {"weights": taps.transpose(1, 0, 2), "scales": scales, "fill": fill}
        taps, even, groups = taps.astype("<i2"), self.depth // 2 * 2, taps.shape[1]
        pairs = taps[:even].reshape(-1, 2, groups, 4).transpose(2, 0, 3, 1)
        multiplier, bias = scales.astype("<i4").T
        parts = [pairs, taps[even:].transpose(1, 0, 2), multiplier]
        parts.insert(len(parts) if short else 0, bias)
        return {"weights": side_by_side(parts, groups), "fill": fill}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.node.scaling

    def loops(self, turns: int, channels: int = 0) -> dict[str, int]:
        found = super().loops(turns, round_up(self.node.channels, self._group))
        return found | {"looped_taps": found["taps"] * (self.depth != 9)}

    def traits(self) -> set[str]:
        return {self.KERNEL} if self.node.window.size == (3, 3) else {self.KERNEL, "other_windows"}

    @property
    def _group(self) -> int:
        return 8 if isinstance(self.layout.path, Helium) else 4


class Tiles(DepthwiseStep):
    """Three by three at a stride of 1, so that neighbouring outputs share their inputs."""

    KERNEL, CALL, FILES = "tiles", "stage_depthwise_tiles(work, index, at->y++)", ("tiles",)

    @property
    def width(self) -> int:
        return _tile_widths(self.layout)[self.node.name]

    @property
    def sweeps(self) -> float:
        return -(-self.extent[1] // self.width)

    @property
    def depth(self) -> int:
        return 3 * (self.width + 2)

    def arrays(self, numbers: Numbers) -> Arrays:
        layer, shift = Affine.of(numbers), self.node.shift * self.layout.graph.long_multipliers
        taps = (pad(layer.weights.T, 0, 4).astype(np.int32) << shift).astype("<i2")
        multiplier, bias = (
            pad(a, 0, 4).astype("<i4") for a in (layer.multiplier, layer.bias << shift)
        )
        parts = [taps[:, [0, 3, 1, 4, 2, 5]], taps[:, [6, 7, 7, 8]], multiplier]
        parts.insert(1 if self.layout.graph.long_multipliers else len(parts), bias)
        fill = pad(numbers["fill"], 0, 4) if "fill" in numbers else None
        return {"weights": side_by_side(parts, len(taps)), "fill": fill}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        fields = super().fields(numbers, constants)
        clear_end = max(int(fields["clear_end"]) - self.width + 1, 0)
        return fields | {"window_columns": self.width + 2, "clear_end": clear_end}

    def loops(self, turns: int, channels: int = 0) -> dict[str, int]:
        across = -(-self.extent[1] // self.width)
        tiles, edge_rows = turns * across, self.extent[0] - self.clear[0]
        found = {"tiles": tiles, "lists": turns * min(across, 3) + edge_rows * max(across - 3, 0)}
        outputs = tiles * self.width * self.pitch
        return found | {"tile_channels": tiles * self.pitch, "outputs": outputs}

    def traits(self) -> set[str]:
        return {self.KERNEL, f"tile_widths:{self.width}"}


class Depthwise(Product):
    LOWERS, CHANNELWISE = (ops.DepthwiseConv,), True
    STEPS, FILES = (DepthwiseStep, Tiles), ("window", "depthwise")

    kind: Literal["depthwise"] = "depthwise"

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        op, (source,) = node.op, node.inputs
        if not isinstance(op, ops.DepthwiseConv) or to.shape(source)[2] <= FEW_CHANNELS:
            return False
        x, channels = to.map(source), to.shape(node.name)[2]
        if op.multiplier > 1:
            x = to.append(Select(name=f"{node.name}/repeated", inputs=(x,), channels=channels))
        to.add(cls, node, inputs=(x,), window=op.window)
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        sizes = {step.node.window.size for step in layout.steps if type(step) is DepthwiseStep}
        widths = {step.width for step in layout.steps if isinstance(step, Tiles)}
        return {
            "ONLY_3X3": sizes == {(3, 3)},
            "SOME_3X3": (3, 3) in sizes,
            "TILE_WIDTHS": sum(1 << width for width in widths),
        }

    def steps(self, layout: "Layout") -> Iterable[Step]:
        kind = Tiles if self.name in _tile_widths(layout) else DepthwiseStep
        yield kind(layout, self, self.inputs, self.name)

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        taps = self.window.shifted(values[self.inputs[0]].astype(np.int32), numbers.get("fill", 0))
        return self.requantize(
            graph, numbers, reduce(np.add, map(np.multiply, taps, numbers["weights"]))
        )


@lru_cache(maxsize=8)
def _tile_widths(layout: "Layout") -> dict[str, int]:
    """For each node that runs in tiles. Unless it is for speed, a small model gets few widths."""
    graph = layout.graph
    nodes = [
        node
        for node in graph.nodes
        if isinstance(node, Depthwise)
        and (node.window.size, node.window.stride[1]) == ((3, 3), 1)
        and not node.window.dilated
        and node.shift <= 8  # which goes into int16 weights
    ]
    if not (nodes and isinstance(layout.path, Dsp)):
        return {}

    def cycles(node: Depthwise, width: int) -> float:
        rows, columns, channels = graph.shapes[node.name]
        tiles = -(-columns // width) if width <= columns else math.inf
        return rows * channels * tiles * _TILE_CYCLES[width]

    def best(widths: tuple[int, ...]) -> list[int]:
        return [min((1, *widths), key=partial(cycles, node)) for node in nodes]

    weights = sum(node.depth(graph) * node.channels for node in graph.nodes)
    count = 3 if layout.for_speed else min(weights // _WEIGHTS_PER_WIDTH, 3)
    choices = map(best, combinations((6, 5, 4), count))
    chosen = min(choices, key=lambda widths: sum(map(cycles, nodes, widths)))
    return {node.name: width for node, width in zip(nodes, chosen, strict=True) if width > 1}
