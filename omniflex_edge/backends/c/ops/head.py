"""A last dense layer on pooled features, with int16 weights."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import ROOM, Integers, Numbers, int32, magnitude
from omniflex_edge.backends.c.ops.base import Arrays, ArrayTypes, Fields, Values
from omniflex_edge.backends.c.ops.features import FeatureReader, PartStep
from omniflex_edge.graph import Node, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_SHIFT = 10
_MAX_WEIGHTS = 2**16  # a larger layer takes int8 weights, for half the flash


class HeadStep(PartStep):
    KERNEL, STAGE, CALL = "head", "head", "stage_head(work, index, (int32_t *)OUTPUT)"

    def arrays(self, numbers: Numbers) -> Arrays:
        bias = None if self.number else numbers["bias"]
        return {"weights": numbers["weights"][self.share].T, "scales": bias}

    def loops(self, turns: int) -> dict[str, int]:
        return {"outputs": self.node.channels, "products": self.depth * self.node.channels}


class Head(FeatureReader):
    LOWERS = ops.Dense, ops.Conv, ops.DepthwiseConv
    STEPS, FILES = (HeadStep,), ("head",)

    kind: Literal["head"] = "head"

    @staticmethod
    def suits(node: Node, to: "Lowering") -> bool:
        small = to.shape(node.inputs[0])[2] * to.shape(node.name)[2] <= _MAX_WEIGHTS
        return node.inputs[0] in to.features and small and to.gives_sums(node)

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        to.outputs[node.name] = to.add(cls, node, inputs=(), parts=to.features[node.inputs[0]])
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        return {"HEAD_SHIFT": _SHIFT}

    def depth(self, graph: "IntegerGraph") -> int:
        return self.width

    def check(self, graph: "IntegerGraph") -> None:
        super().check(graph)
        if self.name not in graph.outputs:
            raise ValueError

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        return {
            "weights": ("int16", (self.width, self.channels)),
            "bias": ("int32", (self.channels,)),
        }

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        terms = self.bounds(graph)[:, None] * magnitude(numbers["weights"])
        self.require("products", terms)
        self.require("outputs", ((terms >> _SHIFT) + 1).sum(0) + magnitude(numbers["bias"]))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        terms = (x.reshape(-1, 1) * numbers["weights"] >> _SHIFT for x in self.features(values))
        return (np.stack([each.sum(0) for each in terms]) + numbers["bias"])[:, None, None]

    def quantize(self, q: "Quantizer") -> None:
        (origin,), (scale, zero) = q.origins[self.name], self.scales(q)
        w = q.network.weights_of(origin)
        kernel = w["kernel"].astype(np.float64)
        if isinstance(origin.op, ops.DepthwiseConv):
            kernel = kernel[0, 0] * np.eye(len(scale))[:, :, None]
        kernel = kernel.reshape(-1, self.channels) * scale[:, None]
        reach = (self.bounds(q.graph) + np.abs(zero)) @ np.abs(kernel) + np.abs(w["bias"])
        scales = q.wide(self, max(np.abs(kernel).max() * 2**_SHIFT / 32767, reach.max() / ROOM))
        weights = np.round(kernel / scales[0] * 2**_SHIFT).astype(np.int16)
        bias = w["bias"] / scales[0] - zero @ weights / 2**_SHIFT
        q.add(self, {"weights": weights, "bias": int32(bias)}, scales)
