"""A transformer's residual stream: sums that stay in 16 bits, at one scale, from layer to layer."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import ROOM, TINY, Integers, Numbers, int32, magnitude
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, Fields, IntegerOp, Step, Values
from omniflex_edge.graph import Node, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

WIDE = 2**15
"""A bound on a wide map's values."""
_SHIFT = 15
_HEADROOM = 2


class ResidualStep(Step):
    KERNEL, STAGE, CALL = "residual", "add", "stage_add_residual(work, index, at->y++)"

    @property
    def pitch(self) -> int:
        """In bytes."""
        return super().pitch * (1 + self.node.wide)

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": np.vstack([numbers["multiplier"], numbers["bias"]]).T}


class Residual(IntegerOp):
    """Its first input may be wide. With that alone, it widens or narrows a map."""

    LOWERS, INPUTS = (ops.Add,), range(1, 3)
    STEPS, FILES = (ResidualStep,), ("residual",)

    kind: Literal["residual"] = "residual"
    wide: bool = True

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        if not _is_normalized(node, to):
            return False
        first, second = sorted(node.inputs, key=lambda name: not to.has(f"{name}/wide"))
        first = f"{first}/wide" if to.has(f"{first}/wide") else to.map(first)
        wide = cls._widened(node.name, to, first, to.map(second))
        to.add(cls, node, inputs=(wide,), wide=False)
        return True

    @classmethod
    def of(cls, name: str, to: "Lowering") -> str:
        """The node that holds a value as a wide map."""
        return f"{name}/wide" if to.has(f"{name}/wide") else cls._widened(name, to, to.map(name))

    @classmethod
    def _widened(cls, name: str, to: "Lowering", *inputs: str) -> str:
        return to.append(cls(name=f"{name}/wide", inputs=inputs, channels=to.shape(name)[2]))

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        return {"STREAM_SHIFT": _SHIFT}

    def check(self, graph: "IntegerGraph") -> None:
        first, *others = self.inputs
        narrow = others if is_wide(graph, first) else self.inputs
        if self.name in graph.outputs or any(map(graph.largest_feature, narrow)):
            raise ValueError
        if self.wide and any(self.name in set(n.sources) - set(n.inputs) for n in graph.nodes):
            raise ValueError

    def largest_feature(self, graph: "IntegerGraph") -> int:
        return WIDE * self.wide

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {"multiplier": ("int32", (2, self.channels)), "bias": ("int32", (self.channels,))}

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        terms = self._largest(graph) @ magnitude(numbers["multiplier"])
        self.require("sums", terms + magnitude(numbers["bias"]))
        self.require("second multipliers", numbers["multiplier"][1] * (len(self.inputs) < 2), 0, 0)

    def _largest(self, graph: "IntegerGraph") -> Integers:
        return np.array([graph.largest_feature(self.inputs[0]) or 128, 128])

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        pairs = zip(self.inputs, numbers["multiplier"], strict=False)
        total = sum((values[name] * multiplier for name, multiplier in pairs), numbers["bias"])
        limits = np.iinfo(np.int16 if self.wide else np.int8)
        return (total >> _SHIFT).clip(limits.min, limits.max).astype(limits.dtype)

    def request(self, q: "Quantizer") -> None:
        """A class token that is read alone gets its own range, often far below the patches'."""
        readers = [node.name for node in q.graph.nodes if self.name in node.sources]
        if not self.wide and len(readers) == 1 and readers[0] in q.origins:
            op = q.origins[readers[0]][0].op
            if isinstance(op, ops.Gather) and op.indices[2] is None:
                q.ranges[self.name] = q.range(readers[0])

    def quantize(self, q: "Quantizer") -> None:
        gains, zeros = np.array([q.read(self), q.scales[self.inputs[-1]]]).swapaxes(0, 1)
        gains[1] *= len(self.inputs) - 1
        finest = (
            (self._largest(q.graph) @ gains + (gains * np.abs(zeros)).sum(0)) * 2**_SHIFT / ROOM
        )
        if self.wide:
            largest = np.abs(q.ranges.get(self.name) or q.range(self.name.partition("/")[0])).max()
            step = max(_HEADROOM * largest / WIDE, finest.max(), TINY)
            scale, zero = np.outer([step, 0], np.ones(self.channels))
        else:
            scale, zero = q.covering(self, finest)
            # A multiplier has few bits here, so the scale is the one that makes it exact.
            scale = gains[0] * 2**_SHIFT / np.maximum(np.floor(gains[0] / scale * 2**_SHIFT), 1)
        multiplier = int32(gains / scale * 2**_SHIFT)
        bias = int32((zero + 0.5) * 2**_SHIFT - (multiplier * zeros).sum(0))
        q.add(self, {"multiplier": multiplier, "bias": bias}, (scale, zero))


def is_wide(graph: "IntegerGraph", name: str) -> bool:
    return isinstance(node := graph.by_name.get(name), Residual) and node.wide


def _is_normalized(node: Node, to: "Lowering") -> bool:
    """Whether it is a plain sum that a layer normalization reads."""
    alike = all(to.shape(name) == to.shape(node.name) for name in node.inputs)
    readers = to.folded.readers[node.name]
    return node.op == ops.Add() and alike and any(isinstance(r.op, ops.LayerNorm) for r in readers)
