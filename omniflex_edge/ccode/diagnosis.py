"""How far each value in the C library is from the float model's."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omniflex_edge.ccode import reference
from omniflex_edge.ccode.arithmetic import CONTEXT_STEPS, EXP_STEP, ZERO, Affine, Integers
from omniflex_edge.ccode.calibrate import Rounding
from omniflex_edge.ccode.integer import IntegerNode
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Floats, Network, ops
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import Calibration

_LEAST_RMS = 1e-3  # so that a value that is all zeros has no infinite error

_Comparison = tuple[str, str, Floats, Floats]
"""A value's name, its type in C, what C makes of it, and what it should be."""


class ValueDrift(NamedTuple):
    name: str
    dtype: str
    error: float
    """As a per cent of the float value's RMS."""


def layer_errors(weights: Weights, calibration: Calibration, pixels: Pixels) -> list[ValueDrift]:
    """In running order, on these images, for the model that `quantize` makes on `calibration`."""
    calibrated = Rounding(weights.spec, calibration)
    squares: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(2))
    for image in pixels[:, None]:
        for name, dtype, found, exact in _compare(calibrated, weights.folded, image):
            signal = max(np.square(exact).mean(), _LEAST_RMS**2)
            squares[name, dtype] += np.square(found - exact).mean(), signal
    return [
        ValueDrift(*key, 100 * math.sqrt(noise / signal))
        for key, (noise, signal) in squares.items()
    ]


def _compare(calibrated: Rounding, network: Network, image: Pixels) -> Iterator[_Comparison]:
    model, values = calibrated.model, reference.trace(calibrated.model, image)
    exact = network.trace(image / np.float32(255))
    real = {
        name: (values[name] - zero) * scale for name, (scale, zero) in calibrated.codings.items()
    }
    for float_node in network.graph.nodes:
        name, node = float_node.name, model.graph.by_name.get(float_node.name)
        if node and isinstance(float_node.op, ops.Attention):
            inputs = (exact[source][0] for source in node.inputs)
            steps = float_node.op.steps(network.weights_of(float_node), *inputs)
            yield from _attention(calibrated, node, values, steps)
        if node and not node.gives_features:
            yield (
                name,
                "int32" if node is model.graph.nodes[-1] else "int8",
                real[name],
                exact[name],
            )
        elif isinstance(float_node.op, ops.Mean | ops.AveragePool):
            ((source, start, size),) = calibrated.lowering.features[name]
            yield name, "int16", real[source][..., start : start + size], exact[name]


def _attention(
    calibrated: Rounding,
    node: IntegerNode,
    values: dict[str, Integers],
    exact: dict[str, Floats],
) -> Iterator[_Comparison]:
    numbers, (scale, zero) = calibrated.model.numbers[node.name], calibrated.read(node)
    ((tokens, gate),) = reference.tokens_and_gates(node, values)
    group = tokens[:: (stride := max(len(tokens) // 64, 1))]
    shape = len(group), node.heads, node.channels
    queries = reference.queries(Affine.of(numbers, "query_"), group, node.wide_queries)
    unit = numbers["sharpness"][:, None] * EXP_STEP / 2 ** int(numbers["score_shift"])
    # Queries are compared as they act on the tokens' integers, where all channels count alike.
    expected = exact["queries"].reshape(-1, *shape[1:])[::stride] * scale
    dtype = "int12" if node.wide_queries else "int8"
    yield f"{node.name}/queries", dtype, queries.reshape(shape) * unit, expected
    contexts = reference.contexts(node, numbers, group, tokens, gate).reshape(shape)
    real = (contexts / CONTEXT_STEPS + ZERO - zero) * scale
    yield f"{node.name}/context", "int12", real, exact["context"][::stride].reshape(shape)
