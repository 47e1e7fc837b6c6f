"""The constants of the integer arithmetic, and the bounds that keep it in 32 bits.

docs/c-kernels.md explains the arithmetic; `reference.py` states it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omniflex_edge.ccode.integer import PRODUCTS, IntegerGraph, IntegerNode
from omniflex_edge.support.errors import InputError

Integers = NDArray[np.integer]
Numbers = dict[str, Integers]
"""One node's arrays."""

SUM_LIMIT = 2**31 - 2**16
"""The largest magnitude of a sum. What is left of 32 bits is room for rounding."""
ZERO = -128
"""The int8 activation of a black pixel, and of 0.0 after a ReLU."""
AFFINE_SHIFT = 16
WIDE_QUERY_SHIFT = 12
POSITION_SHIFT = 12
CONTEXT_STEPS = 16
"""Steps of an attention context in one step of a token."""
MAX_CONTEXT = 4095
RESIDUAL_SHIFT = 9
NORM_BITS = 14
MAX_NORMALIZED = 2**NORM_BITS + 64
GATE_SHIFT = 8
HEAD_SHIFT = 10
EXP_STEP = 1 / 40
EXP_TABLE = np.round(255 * np.exp(-EXP_STEP * np.arange(256))).astype(np.uint8)


class Affine(NamedTuple):
    """`(inputs @ weights) * multiplier + bias`, before the shift that each use applies."""

    weights: Integers  # int8 (inputs, outputs)
    multiplier: Integers  # int32 (outputs,)
    bias: Integers  # int32 (outputs,)

    @classmethod
    def of(cls, numbers: Mapping[str, Integers], prefix: str = "") -> "Affine":
        return cls(*(numbers[prefix + part] for part in cls._fields))

    def named(self, prefix: str = "") -> Numbers:
        return {prefix + part: array for part, array in self._asdict().items()}

    def reach(self, largest_input: int = 128, shift: int = 0) -> Integers:
        """A bound on each output's magnitude, and on every partial result, for any input."""
        sums = largest_sums(self.weights, largest_input)
        scaled = ((sums >> shift) + 1.0) * magnitude(self.multiplier) + magnitude(self.bias)
        return np.maximum(sums, scaled)


def largest_sums(weights: Integers, largest_input: int = 128) -> Integers:
    return np.abs(weights.astype(np.int16)).sum(0, dtype=np.int64) * largest_input


def largest_features(graph: IntegerGraph, node: IntegerNode) -> Integers:
    """A bound on each of the features that a node reads."""
    bounds = []
    for name, _, size in node.parts:
        source = graph.by_name[name]
        pooled = 255 * graph.positions(source) >> source.shift
        bounds.append(np.full(size, MAX_NORMALIZED if source.kind == "attention" else pooled))
    return np.concatenate(bounds)


def max_sharpness(node: IntegerNode) -> int:
    """The largest factor by which the gap between two attention scores can be multiplied."""
    gap = 255 * (2048 if node.wide_queries else 128) * node.channels
    return SUM_LIMIT // (gap + node.gated * max_gate(node))


def max_gate(node: IntegerNode) -> int:
    """The largest multiplier of a gate. It also bounds what the gate adds to a gap in scores."""
    return 255 * 128 * node.channels


def check_bounds(graph: IntegerGraph, node: IntegerNode, numbers: Numbers) -> None:
    """Refuse a node that some image could make overflow, or read outside its input."""

    def require(what: str, values: ArrayLike, low: float = 0, high: float = SUM_LIMIT) -> None:
        within(f"the {what} of the layer {node.name}", values, low, high)

    if node.kind in (*PRODUCTS, "rescale"):
        if node.kind == "rescale":
            sums = largest_features(graph, node)
        else:
            sums = largest_sums(numbers["weights"]) + 1
        multiplier, bias = magnitude(numbers["multiplier"]), magnitude(numbers["bias"])
        if graph.long_multipliers and node is not graph.nodes[-1]:
            require("multipliers", numbers["multiplier"], 0, 2**31 - 1)
            require("sums", (sums + bias) * 2.0**node.shift)
        else:
            offsets = magnitude(numbers["position"]).max((0, 1)) if node.position else 0
            require("sums", sums * np.maximum(multiplier, 1.0) + bias + (offsets << POSITION_SHIFT))
    elif node.kind == "add":
        require("sums", 128 * magnitude(numbers["multiplier"]).sum(0) + magnitude(numbers["bias"]))
    elif node.kind == "select":
        require("channels", numbers["index"], 0, graph.input_of(node)[2] - 1)
    elif node.kind == "head":
        terms = largest_features(graph, node)[:, None] * magnitude(numbers["weights"])
        require("products", terms)
        require("logits", ((terms >> HEAD_SHIFT) + 1).sum(0) + magnitude(numbers["bias"]))
    elif node.kind == "attention":
        require("query weights", numbers["query_weights"], -127, 127)
        require("output weights", numbers["output_weights"], -127, 127)
        require("query sums", Affine.of(numbers, "query_").reach())
        require("sharpness", numbers["sharpness"], 1, max_sharpness(node))
        require("score shift", numbers["score_shift"], 1, 16)
        require("output shift", numbers["output_shift"], 0, 30)
        require("epsilon", numbers["epsilon"], 1, 2**22)
        reach = Affine.of(numbers, "output_").reach(MAX_CONTEXT, int(numbers["output_shift"]))
        require("residual", reach + 128 * magnitude(numbers["skip"]))
        if node.gated:
            require("gate", numbers["gate_multiplier"], 0, max_gate(node))
        if node.gives_map:
            scaled = MAX_NORMALIZED * magnitude(numbers["map_multiplier"])
            require("tokens", scaled + magnitude(numbers["map_bias"]))


def within(what: str, values: ArrayLike, low: float, high: float) -> None:
    least, most = np.min(values), np.max(values)
    if not (low <= least and most <= high):
        raise InputError(
            f"{what} would range from {least:.4g} to {most:.4g}; "
            f"the C library's 32-bit arithmetic needs {low:.4g} to {high:.4g}"
        )


def magnitude(array: Integers) -> Integers:
    return np.abs(array.astype(np.int64))


def int32(values: ArrayLike) -> Integers:
    """Round, saturating so that `check_bounds` sees and refuses what does not fit."""
    return np.asarray(np.clip(np.round(np.asarray(values)), -(2**31), 2**31 - 1)).astype(np.int32)


def int8(values: ArrayLike) -> Integers:
    return np.clip(np.round(np.asarray(values)), -128, 127).astype(np.int8)
