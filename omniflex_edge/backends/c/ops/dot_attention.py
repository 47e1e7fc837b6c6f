"""Any model's attention, streamed: keys and values are stored, and four queries pass at a time."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    ROOM,
    SUM_LIMIT,
    TINY,
    Integers,
    Numbers,
    excess_bits,
    int32,
    magnitude,
    saturate,
)
from omniflex_edge.backends.c.ops.attention import CONTEXT_STEPS, EXP_STEP, EXP_TABLE, MAX_TOKENS
from omniflex_edge.backends.c.ops.base import ArrayTypes, Fields, IntegerOp, Step, Values
from omniflex_edge.backends.c.schedule import LANES, Task, reading, round_up
from omniflex_edge.graph import Floats, Node, Shape, ops
from omniflex_edge.quantize.calibration import Range

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

_MAX_DEPTH = 512
_MAX_CONTEXT = 129 * CONTEXT_STEPS


class _HeadsStep(Step):
    @property
    def sizes(self) -> dict[str, int]:
        """Of `heads_t`."""
        node, padded, shapes = self.node, self.layout.path.padded, self.layout.graph.shapes
        rows, columns, channels = shapes[node.inputs[1]]
        tokens, keys, values = rows * columns, channels // node.heads, node.channels // node.heads
        return {
            "count": node.heads,
            "tokens": tokens,
            "key_depth": keys,
            "value_depth": values,
            "key_bytes": round_up(tokens, 2) * padded(keys),
            "value_bytes": round_up(values, 2) * padded(tokens),
        }

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        layers = [node for node in self.layout.graph.nodes if isinstance(node, DotAttention)]
        number, table = layers.index(self.node), constants.tables.setdefault("heads", [])
        if number == len(table):
            arrays = {
                part: constants.store(f"heads{number}_{part}", a)
                for part, a in sorted(numbers.items())
            }
            table.append({**arrays, **self.sizes})
            constants.store("exp_table", EXP_TABLE)
        return super().fields(numbers, constants) | {"start": number}


class KeysStep(_HeadsStep):
    KERNEL, STAGE, CALL = "keys", "scores", "stage_scores_keys(work, index, at->y++)"

    @property
    def extent(self) -> Shape:
        return self.layout.graph.shapes[self.inputs[1]]

    def task(self) -> Task:
        matrices = self.node.heads * (self.sizes["key_bytes"] + self.sizes["value_bytes"])
        return replace(super().task(), position_bytes=0, total_bytes=4 * self.pitch + matrices)


class QueriesStep(_HeadsStep):
    KERNEL, STAGE, CALL = "heads", "attention", "attend_row(work, index, at)"

    def task(self) -> Task:
        sizes, y = self.sizes, np.arange(self.extent[0])
        slots, keys, values = (
            self.layout.path.padded(sizes[name]) for name in ("tokens", "key_depth", "value_depth")
        )
        stored = [range(self.layout.graph.shapes[self.node.inputs[1]][0])] * len(y)
        return replace(
            super().task(),
            reads=(reading(y, y + 1), stored),
            lanes=LANES,
            scratch_bytes=16 * (slots + max(keys, values)) + 4 * max(slots, keys),
        )


class DotAttention(IntegerOp):
    """`queries` and `contexts` hold a multiplier and a bias for each channel.

    `sharpness` holds a factor and a shift for each head, which take a gap between scores to an
    index of `EXP_TABLE`.
    """

    LOWERS, INPUTS = (ops.DotAttention,), range(3, 4)
    STEPS, FILES = (KeysStep, QueriesStep), ("math", "dot_attention")

    kind: Literal["dot_attention"] = "dot_attention"
    heads: PositiveInt

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        assert isinstance(node.op, ops.DotAttention)
        to.add(cls, node, heads=node.op.heads)
        return True

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        queries, keys, values = (shapes[name] for name in self.inputs)
        shape = ops.DotAttention(heads=self.heads, scale=1).output_shape(queries, keys, values)
        if shape[2] != self.channels:
            raise ValueError
        if math.prod(keys[:2]) > MAX_TOKENS or keys[2] > _MAX_DEPTH * self.heads:
            raise ValueError(
                f"attention takes {MAX_TOKENS:,} tokens, and {_MAX_DEPTH} channels a head, at most"
            )
        return shape

    def depth(self, graph: "IntegerGraph") -> int:
        return math.prod(graph.shapes[self.inputs[1]]) // self.channels * 2

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        rows = {
            "queries": graph.input_of(self)[2],
            "sharpness": self.heads,
            "contexts": self.channels,
        }
        return {part: ("int32", (count, 2)) for part, count in rows.items()}

    def _max_sharpness(self, graph: "IntegerGraph") -> int:
        return SUM_LIMIT // (128 * 255 * graph.input_of(self)[2] // self.heads)

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("queries", magnitude(numbers["queries"]) @ [128, 1])
        self.require("sharpness", numbers["sharpness"][:, 0], 0, self._max_sharpness(graph))
        self.require("score shifts", numbers["sharpness"][:, 1], 0, 30)
        self.require("contexts", magnitude(numbers["contexts"]) @ [_MAX_CONTEXT, 1])

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        given, *stored = (values[name] for name in self.inputs)
        queries, keys, held = (
            # Floats are exact here, and NumPy's integer product is slow.
            x.reshape(len(x), -1, self.heads, x.shape[3] // self.heads).swapaxes(1, 2).astype(float)
            for x in (_scaled(given, numbers["queries"]), *stored)
        )
        scores = (queries @ keys.swapaxes(2, 3)).astype(np.int64)
        factor, shift = numbers["sharpness"].T[..., None, None]
        gaps = (scores.max(3, keepdims=True) - scores) * factor + (1 << shift >> 1) >> shift
        weights = EXP_TABLE.take(gaps, mode="clip")
        total = weights.sum(3, keepdims=True, dtype=np.int64)
        drop = excess_bits(total, 12)
        sums = (weights @ held).astype(np.int64) >> drop
        means = sums * ((1 << 31) // (total << 8 >> drop)) + (1 << 18) >> 19
        return _scaled(means.swapaxes(1, 2).reshape(*given.shape[:3], -1), numbers["contexts"])

    def _steps(self, q: "Quantizer", key_scale: Floats) -> Floats:
        """The scale of each channel of the queries, such that a head's products have one scale."""
        assert q.calibration
        peaks = np.abs(q.calibration.range(q.origins[self.name][0].inputs[0])).max(0)
        per_head = (peaks * key_scale).reshape(self.heads, -1).max(1) / 127 + TINY**2
        return np.repeat(per_head, len(peaks) // self.heads) / key_scale

    def request(self, q: "Quantizer") -> None:
        """Queries that come at those scales are not rounded twice."""
        queries, keys, _ = self.inputs
        if q.has_one_reader(queries):
            low, high = q.range(keys)
            steps = self._steps(q, (high - low) / 255 + TINY)
            q.ranges[queries] = Range(-128 * steps, 127 * steps)

    def quantize(self, q: "Quantizer") -> None:
        (origin,), half = q.origins[self.name], 0.5 * 2**AFFINE_SHIFT
        assert isinstance(origin.op, ops.DotAttention)
        # The keys' zero points add the same to all of a query's scores, which softmax ignores.
        (query_scale, query_zero), (key_scale, _), (value_scale, value_zero) = (
            q.scales[name] for name in self.inputs
        )
        steps = self._steps(q, key_scale)
        gain = np.minimum(query_scale / steps, 64) * np.sign(origin.op.scale) * 2**AFFINE_SHIFT
        queries = int32(gain), int32(half - np.round(gain) * query_zero)
        sharpness = (
            (steps * key_scale)[:: len(steps) // self.heads] * abs(origin.op.scale) / EXP_STEP
        )
        most = self._max_sharpness(q.graph)
        shift = np.floor(np.log2(most / (sharpness + TINY))).clip(0, 30)
        scale, zero = q.covering(self, 257 * value_scale * 2**AFFINE_SHIFT / ROOM)
        gain = np.round(value_scale / CONTEXT_STEPS / scale * 2**AFFINE_SHIFT)
        contexts = gain, zero * 2**AFFINE_SHIFT + half - gain * CONTEXT_STEPS * value_zero
        pairs = {
            "queries": queries,
            # A head past the limit already gives all its weight to the best score.
            "sharpness": (np.minimum(sharpness * 2**shift, most), shift),
            "contexts": contexts,
        }
        q.add(self, {part: int32(np.stack(pair, 1)) for part, pair in pairs.items()}, (scale, zero))

    def steps(self, layout: "Layout") -> Iterable[Step]:
        yield KeysStep(layout, self, self.inputs[1:], stored := f"{self.name}/keys")
        yield QueriesStep(layout, self, (self.inputs[0], stored), self.name)


def _scaled(x: Integers, scales: Integers) -> Integers:
    return saturate(x * scales[:, 0] + scales[:, 1] >> AFFINE_SHIFT)
