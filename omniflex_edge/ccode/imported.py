"""An imported int8 file's own integers, as an integer graph.

Each product is rounded once, from a 32-bit multiplier. LiteRT's default kernels also round once,
from a float, so the two differ only where a result lies within a millionth or so of a half.
"""

import math

import numpy as np

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.arithmetic import ZERO, Numbers, int8, int32, largest_sums
from omniflex_edge.ccode.assembly import (
    Assembly,
    activation_range,
    float_fill,
    float_kernel,
    repeats,
    selection,
)
from omniflex_edge.ccode.integer import PRODUCTS, IntegerNode
from omniflex_edge.ccode.lower import Lowering
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.graph import IMAGE, PIXELS, Floats, Grid, Quantization
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError

_ADD_BITS = 20  # of the larger multiplier, as in XNNPACK
_MAX_ADD_SHIFT = 23  # leaves room for the zero point


def adopt(weights: Weights, quantization: Quantization) -> QuantizedModel:
    return _Adoption(weights, quantization).model


class _Adoption:
    def __init__(self, weights: Weights, quantization: Quantization) -> None:
        self._network, self._steps = weights.folded, quantization.kernel_scales
        self._lowering = Lowering(self._network.graph, imported=True)
        self._assembly = Assembly(self._lowering)
        self._grids = quantization.grids | {IMAGE: PIXELS}
        *nodes, last = self._lowering.graph.nodes
        for node in nodes:
            self._adopt(node)
        grid = self._grids[last.parts[0].name]
        ones = np.ones(last.channels, np.int32)
        self._assembly.add(last, {"multiplier": ones, "bias": ones * (ZERO - grid.zero_point)})
        self.model = self._assembly.model(weights.spec, float(np.float32(grid.scale)))

    def _adopt(self, node: IntegerNode) -> None:
        if node.kind in PRODUCTS:
            self._product(node)
        elif node.kind == "rescale":
            self._rescale(node)
        elif node.kind == "add" and not node.position:
            self._add(node)
        elif node.kind in ("max_pool", "average_pool", "sum", "select"):
            grid = self._grids[node.inputs[0]]
            if self._grids.setdefault(node.name, grid) != grid:
                raise InputError(f"the pooling {node.name} changes its input's scale")
            selects = node.kind == "select"
            self._assembly.add(node, selection(repeats(self._lowering, node)) if selects else {})
        else:
            raise InputError(f"the layer {node.name} has no int8 form that C can take from a file")

    def _product(self, node: IntegerNode) -> None:
        (origin,) = self._lowering.origins[node.name]
        source, grid = self._grids[node.inputs[0]], self._grids[node.name]
        kernel, bias = float_kernel(self._network, origin, node)
        step = np.broadcast_to(self._steps[origin.name], node.channels).astype(np.float64)
        weights = int8(kernel / step)
        bias = np.round(bias / (step * source.scale)) - source.zero_point * weights.sum(0, int)
        gain = step * source.scale / grid.scale
        # A dead channel often has a huge bias and a tiny multiplier. Its one value will do.
        reach = largest_sums(weights)
        low, high = (int8(gain * (bias + s * reach) + grid.zero_point) for s in (-1, 1))
        dead = low == high
        weights = np.where(dead, np.int8(0), weights)
        bias = np.where(dead, 4.0 * low - 4 * grid.zero_point, bias)
        numbers = {"weights": weights}
        if any(node.window.padding):
            fill = float_fill(origin, self._lowering.graph.input_of(node)[2])
            numbers["fill"] = int8(fill / source.scale + source.zero_point)
        self._scale(node, numbers, np.where(dead, 0.25, gain), bias, grid.zero_point)

    def _rescale(self, node: IntegerNode) -> None:
        """A mean, or vectors end to end."""
        graph, grid = self._lowering.graph, self._grids[node.name]
        sources = [self._grids[part.name] for part in node.parts]
        sizes = [part.size for part in node.parts]
        counts = np.repeat([graph.positions(graph.by_name[p.name]) for p in node.parts], sizes)
        if all(source == grid for source in sources):  # as an average pool rounds
            gain = reference.reciprocals(counts) / 2**30
            self._scale(node, {}, gain, ZERO * counts, 0)
            return
        gain = np.repeat([source.scale for source in sources], sizes) / counts / grid.scale
        zeros = np.repeat([source.zero_point for source in sources], sizes)
        self._scale(node, {}, gain, (ZERO - zeros) * counts, grid.zero_point)

    def _scale(
        self, node: IntegerNode, numbers: Numbers, gain: Floats, bias: Floats, zero_point: int
    ) -> None:
        shift = min(max(math.frexp(gain.max())[1] + 1, 0), 30)
        numbers |= {"multiplier": int32(gain * 2 ** (32 - shift)), "bias": int32(bias)}
        self._assembly.add(node, numbers, self._limits(node), shift=shift, zero_point=zero_point)

    def _add(self, node: IntegerNode) -> None:
        grid, sources = self._grids[node.name], [self._grids[name] for name in node.inputs]
        gains = np.array([source.scale for source in sources], np.float32) / np.float32(grid.scale)
        shift = int(np.clip(_ADD_BITS + 1 - math.frexp(gains.max())[1], 0, _MAX_ADD_SHIFT))
        multiplier = np.round(gains.astype(np.float64) * 2**shift)
        bias = (grid.zero_point + 0.5) * 2**shift - multiplier @ [s.zero_point for s in sources]
        numbers = {
            "multiplier": np.tile(int32(multiplier)[:, None], node.channels),
            "bias": np.tile(int32(bias), node.channels),
        }
        self._assembly.add(node, numbers, self._limits(node), shift=shift)

    def _limits(self, node: IntegerNode) -> tuple[float, float]:
        grid: Grid = self._grids[node.name]
        low, high = activation_range(self._lowering.origins[node.name][-1])
        return low / grid.scale + grid.zero_point, high / grid.scale + grid.zero_point
