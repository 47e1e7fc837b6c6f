"""Giving a lowered graph its numbers: an int8 file's own, or ones chosen from a calibration.

Every channel of every value has its own scale and zero point, which the layers that read it absorb.
"""

from typing import Any

import numpy as np

from omniflex_edge.backends.c.arithmetic import TINY, ZERO, Numbers
from omniflex_edge.backends.c.lowering import Lowering
from omniflex_edge.backends.c.ops import IntegerOp, Select
from omniflex_edge.backends.c.ops.select import selection
from omniflex_edge.backends.c.program import PICTURE_TO_SUMS, Interface, Program
from omniflex_edge.backends.c.prune import prune
from omniflex_edge.graph import Floats, Network, Quantization
from omniflex_edge.quantize.calibration import Calibration, Range
from omniflex_edge.support.errors import InputError

Scales = tuple[Floats, Floats]
"""The scale and the zero point of each channel."""


def quantize(source: Calibration | Network, interface: Interface = PICTURE_TO_SUMS) -> Program:
    """From a float network's calibration, or from a folded network that has its own scales."""
    return prune(Quantizer(source, interface).program)


class Quantizer:
    """`program`, before any pruning, and the `scales` of its values."""

    def __init__(
        self, source: Calibration | Network, interface: Interface = PICTURE_TO_SUMS
    ) -> None:
        self.calibration = source if isinstance(source, Calibration) else None
        self.network = source.network if isinstance(source, Calibration) else source
        self.lowering = Lowering(self.network.graph, self.calibration is None, interface)
        self.graph, self.origins = self.lowering.graph, self.lowering.origins
        self.shared: dict[type, Any] = {}
        """The last `shared_numbers` of each kind. A later node may need more than an earlier."""
        self._held = self.calibration.inputs if self.calibration else self.network.quantization
        self.ranges: dict[str, Range] = {}
        """What the readers of a value would have it cover, in place of its calibrated range."""
        for node in reversed(self.graph.nodes) if self.calibration else ():
            node.request(self)
        while self._run():
            pass
        bits = np.iinfo(self.graph.output_type).bits
        ends = (self.scales[name] for name in self.graph.outputs)
        self.program = Program(
            self.graph.with_nodes(self._nodes),
            self._numbers,
            inputs=tuple(self._held[name] for name in self.graph.inputs),
            outputs=tuple(Quantization(float(s[0]), int(zero[0]), bits) for s, zero in ends),
        )

    def _run(self) -> bool:
        """Returns whether nodes of one kind came out with different shared numbers."""
        self.scales = {name: self.stated(name) for name in self.graph.inputs}
        self.aliases: dict[str, str] = {}
        self._nodes, self._numbers = list[IntegerOp](), dict[str, Numbers]()
        for node in self.graph.nodes:
            node.quantize(self)
        return any(
            node.shared_numbers(self._numbers[node.name]) != self.shared.get(type(node))
            for node in self._nodes
        )

    def read(self, node: IntegerOp) -> Scales:
        """Of a node's first input."""
        return self.scales[node.inputs[0]]

    def stated(self, name: str) -> Scales:
        """Of an input, or of any value of an int8 file. `node/part` has that of its node."""
        held, ones = self._held[name.partition("/")[0]], np.ones(self.graph.shapes[name][2])
        return ones * held.scale, ones * held.zero_point

    def range(self, name: str) -> Range:
        """Of a float value, unless its readers have asked for another."""
        assert self.calibration
        return self.ranges.get(name) or self.calibration.range(name)

    def has_one_reader(self, name: str) -> bool:
        return sum(name in node.sources for node in self.graph.nodes) == 1

    def covering(self, node: IntegerOp, finest: Floats) -> Scales:
        """The int8 scales of a node's value, where those below `finest` could overflow.

        An int8 file keeps its own.
        """
        if not self.calibration:
            return self.stated(node.name)
        low, high = self.range(node.name)
        scale = np.maximum((high - low) / 255, finest + TINY)
        if self._limits(node)[0] == 0:
            return scale, np.full_like(scale, ZERO)
        return scale, np.clip(np.round(-0.5 - (low + high) / 2 / scale), -128, 127)

    def wide(self, node: IntegerOp, finest: float) -> Scales:
        """The one scale of a 32-bit output."""
        if not finest < 1e36:
            raise InputError("the model's weights are too large for its outputs to fit a float")
        ones = np.ones(node.channels)
        return ones * float(np.float32(max(finest, TINY))), 0 * ones

    def add(self, node: IntegerOp, numbers: Numbers, scales: Scales, **settings: Any) -> None:
        """Keep a node. Where saturating is not its activation, a second node clamps it."""
        self.scales[node.name] = scale, zero = scales
        inputs = tuple(self.aliases.get(name, name) for name in node.inputs)
        node = node.model_copy(update={"inputs": inputs, **settings})
        self.shared[type(node)] = node.shared_numbers(numbers)
        if node.name in self.graph.outputs:
            self._keep(node, numbers)
            return
        clamp = selection(
            np.arange(node.channels), *(end / scale + zero for end in self._limits(node))
        )
        clamps = clamp["low"].max() > -128 or clamp["high"].min() < 127
        name, source = node.name, f"{node.name}/unclamped" if clamps else node.name
        if node.changes_nothing(self.graph, numbers):
            self.aliases[source] = source = inputs[0]
        else:
            self._keep(node.model_copy(update={"name": source}), numbers)
        if clamps:
            self._keep(Select(name=name, inputs=(source,), channels=node.channels), clamp)

    def _keep(self, node: IntegerOp, numbers: Numbers) -> None:
        self._nodes.append(node)
        self._numbers[node.name] = numbers

    def _limits(self, node: IntegerOp) -> tuple[float, float]:
        origins = self.origins.get(node.name)
        activation = getattr(origins[-1].op, "activation", "linear") if origins else "linear"
        return -np.inf if activation == "linear" else 0, 6 if activation == "relu6" else np.inf
