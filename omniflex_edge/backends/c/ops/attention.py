"""Streamed self-attention with its residual connection and LayerNorm. See docs/c-kernels.md."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    ROOM,
    SUM_LIMIT,
    TINY,
    ZERO,
    Affine,
    Integers,
    Numbers,
    batches,
    excess_bits,
    int8,
    int32,
    magnitude,
    product,
    saturate,
)
from omniflex_edge.backends.c.linear import Linear
from omniflex_edge.backends.c.ops.base import ArrayTypes, Fields, IntegerOp, Part, Step, Values
from omniflex_edge.backends.c.paths import Dsp, Helium, pad
from omniflex_edge.backends.c.schedule import LANES, Task, round_up
from omniflex_edge.graph import Floats, Node, Shape, ops
from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.layout import Layout
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer

MAX_TOKENS, MAX_WIDTH, MAX_HEADS = 4096, 256, 16
WIDE_QUERY_SHIFT = 12
CONTEXT_STEPS = 16
"""Steps of a context in one step of a token."""
MAX_CONTEXT = 4095
RESIDUAL_SHIFT = 9
NORM_BITS = 14
MAX_NORMALIZED = 2**NORM_BITS + 64
GATE_SHIFT = 8
EXP_STEP = 1 / 40
EXP_TABLE = np.round(255 * np.exp(-EXP_STEP * np.arange(256))).astype(np.uint8)
_QUERIES_PER_SAMPLE = 16
_MAX_NARROW_ERROR = 0.03
"""The share of the normalized output by which 8-bit queries may differ from 12-bit ones."""


class Tokens(Step):
    """Stores the map as the keys and values."""

    KERNEL, STAGE, CALL = "tokens", "stem", "stage_stem_tokens(work, index, at->y++)"

    @property
    def extent(self) -> Shape:
        return self.layout.graph.input_of(self.node)

    def task(self) -> Task:
        path = self.layout.path
        each = 4 if _in_halves(self.layout) else 1 + isinstance(path, Helium)
        size = path.padded(math.prod(self.extent[:2])) * self.pitch * each
        return replace(super().task(), position_bytes=0, total_bytes=size)


class Attend(Step):
    KERNEL, STAGE, CALL, WHOLE = "attention", "attention", "attend(work, index)", True

    @property
    def slots(self) -> int:
        return self.layout.path.padded(self.layout.graph.positions(self.node))

    @property
    def sweeps(self) -> float:
        return -(-self.layout.graph.positions(self.node) // LANES)

    def task(self) -> Task:
        node, (rows, columns, channels) = self.node, self.extent
        size = round_up(rows * columns, LANES) * self.pitch if node.gives_map else 4 * channels
        per_channel = 16 + node.heads * self.layout.path.wide_bytes + 2 * LANES
        scratch = 16 * self.slots + per_channel * self.pitch
        return replace(super().task(), position_bytes=0, total_bytes=size, scratch_bytes=scratch)

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        node, path = self.node, self.layout.path

        def by_head(array: Integers) -> list[Integers]:
            return [pad(head, -1, path.multiple) for head in np.split(array, node.heads, axis=-1)]

        query = Affine.of(numbers, "query_")
        query = query._replace(weights=path.by_pitch(query.weights, node.channels))
        heads = [Affine(*parts) for parts in zip(*map(by_head, query), strict=True)]
        output = path.by_pitch(numbers["output_weights"], node.channels)
        arrays = {"output_weights": path.matrix(pad(output, 1, path.multiple), wide=True)}
        if isinstance(path, Dsp) and _in_halves(self.layout):
            arrays["output_weights"] = path.halves(output)
        if isinstance(path, Dsp) and not node.wide_queries:
            arrays["query_weights"] = np.stack([path.fuse(head) for head in heads])
        else:
            arrays["query_weights"] = np.stack([path.matrix(head.weights) for head in heads])
            scales = [path.scales(h.multiplier, h.bias, not node.wide_queries) for h in heads]
            arrays["query_scales"] = np.stack(scales)
        rescaling = [numbers[part] for part in ("output_multiplier", "output_bias", "skip")]
        arrays |= {"output_scales": np.stack(rescaling, axis=1), "sharpness": numbers["sharpness"]}
        if node.gated:
            arrays["gate_multipliers"] = numbers["gate_multiplier"]
        if node.gives_map:
            arrays["map_scales"] = np.stack(
                [numbers["map_multiplier"], numbers["map_bias"]], axis=1
            )
        layers = constants.tables.setdefault("layers", [])
        own: Fields = {
            p: constants.store(f"attention{len(layers)}_{p}", a) for p, a in arrays.items()
        }
        layers.append(own | {part: int(numbers[part]) for part in ("output_shift", "epsilon")})
        constants.store("exp_table", EXP_TABLE)
        constants.defines |= {
            "TOKEN_PITCH": self.pitch,
            "TOKEN_SLOTS": self.slots,
            "ATTENTION_BYTES": self.task().scratch_bytes,
            "FUSED_QUERIES": int("query_scales" not in arrays),
            "QUERY_BYTES": arrays["query_weights"][0].nbytes,
            "SCORE_SHIFT": int(numbers["score_shift"]),
        }
        return super().fields(numbers, constants)

    def loops(self, turns: int) -> dict[str, int]:
        node, pitch, slots = self.node, self.pitch, self.slots
        groups = -(-self.layout.graph.positions(node) // LANES)
        passes = groups * node.heads
        return {
            "groups": groups,
            "group_channels": groups * pitch,
            "passes": passes,
            "pass_channels": passes * pitch,
            "projections": passes * pitch**2,
            "scores": passes * slots,
            "score_products": passes * slots * pitch,
            "gated_scores": passes * slots * node.gated,
            "map_outputs": groups * pitch * node.gives_map,
        }

    def traits(self) -> set[str]:
        stacked = sum(isinstance(step, Attend) for step in self.layout.steps) > 1
        return {self.KERNEL, *["stacked"] * stacked, *["gated"] * self.node.gated}


class Attention(IntegerOp):
    """A second input is a gate, with a bias for each key and head."""

    LOWERS, INPUTS = (ops.Attention,), range(1, 3)
    STEPS, FILES = (Tokens, Attend), ("math", "attention")

    kind: Literal["attention"] = "attention"
    heads: Annotated[int, Field(ge=1, le=MAX_HEADS)] = 1
    wide_queries: bool = False
    """Whether its queries have 12 bits, and not 8."""
    gives_map: bool = False
    """Whether it gives every token, and not their sum."""

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        assert isinstance(node.op, ops.Attention)
        to.add(cls, node, heads=node.op.heads, gives_map=not to.only_averaged(node))
        if to.only_averaged(node):
            to.features[node.name] = (Part(node.name, 0, to.shape(node.name)[2]),)
        return True

    @classmethod
    def defines(cls, nodes: list, layout: "Layout") -> Fields:
        first, tokens = nodes[0], layout.graph.positions(nodes[0])
        return {
            "TRANSPOSED_PRODUCTS": 1,
            "TOKEN_HALVES": _in_halves(layout),
            "TOKEN_COUNT": tokens,
            "TOKEN_CHANNELS": first.channels,
            "TOKEN_BITS": (tokens - 1).bit_length(),
            "HEAD_COUNT": first.heads,
            "WIDE_QUERIES": first.wide_queries,
            "WIDE_QUERY_SHIFT": WIDE_QUERY_SHIFT,
            "GATE_SHIFT": GATE_SHIFT,
            "HAS_GATES": any(node.gated for node in nodes),
            "HAS_TOKEN_MAPS": any(node.gives_map for node in nodes),
            "RESIDUAL_SHIFT": RESIDUAL_SHIFT,
            "NORM_BITS": NORM_BITS,
        }

    @property
    def gated(self) -> bool:
        return len(self.inputs) == 2

    @property
    def max_gate(self) -> int:
        """The largest multiplier of a gate. It also bounds what that adds to a gap in scores."""
        return 255 * 128 * self.channels

    @property
    def max_sharpness(self) -> int:
        """The largest factor by which the gap between two scores can be multiplied."""
        gap = 255 * (2048 if self.wide_queries else 128) * self.channels
        return SUM_LIMIT // (gap + self.gated * self.max_gate)

    def output_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        rows, columns, channels = shapes[self.inputs[0]]
        if channels != self.channels or any(
            shapes[x] != (rows, columns, self.heads) for x in self.inputs[1:]
        ):
            raise ValueError
        if rows * columns > MAX_TOKENS or channels > MAX_WIDTH:
            raise ValueError(
                f"attention takes {MAX_TOKENS:,} tokens of {MAX_WIDTH} channels at most"
            )
        return (rows, columns, channels) if self.gives_map else (1, 1, channels)

    def check(self, graph: "IntegerGraph") -> None:
        super().check(graph)
        layers = (node for node in graph.nodes if isinstance(node, Attention))
        forms = {(graph.positions(n), n.channels, n.heads, n.wide_queries) for n in layers}
        if len(forms) > 1 or graph.long_multipliers:
            raise ValueError("attention layers must have the same tokens, width and heads")

    def largest_feature(self, graph: "IntegerGraph") -> int:
        return 0 if self.gives_map else MAX_NORMALIZED

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        width, wide, types = self.channels, self.heads * self.channels, ArrayTypes()
        for prefix, depth, outputs in (("query_", width, wide), ("output_", wide, width)):
            types[f"{prefix}weights"] = "int8", (depth, outputs)
            types |= dict.fromkeys((f"{prefix}multiplier", f"{prefix}bias"), ("int32", (outputs,)))
        types |= dict.fromkeys(
            ["sharpness", *["gate_multiplier"] * self.gated], ("int32", (self.heads,))
        )
        types |= dict.fromkeys(
            ["skip", *["map_multiplier", "map_bias"] * self.gives_map], ("int32", (width,))
        )
        return types | dict.fromkeys(("score_shift", "output_shift", "epsilon"), ("int32", ()))

    def shared_numbers(self, numbers: Numbers) -> object:
        return int(numbers["score_shift"]), self.wide_queries

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require("query weights", numbers["query_weights"], -127, 127)
        self.require("output weights", numbers["output_weights"], -127, 127)
        self.require("query sums", Affine.of(numbers, "query_").reach())
        self.require("sharpness", numbers["sharpness"], 1, self.max_sharpness)
        self.require("score shift", numbers["score_shift"], 1, 16)
        self.require("output shift", numbers["output_shift"], 0, 30)
        self.require("epsilon", numbers["epsilon"], 1, 2**22)
        reach = Affine.of(numbers, "output_").reach(MAX_CONTEXT, int(numbers["output_shift"]))
        self.require("residual", reach + 128 * magnitude(numbers["skip"]))
        if self.gated:
            self.require("gate", numbers["gate_multiplier"], 0, self.max_gate)
        if self.gives_map:
            scaled = MAX_NORMALIZED * magnitude(numbers["map_multiplier"])
            self.require("tokens", scaled + magnitude(numbers["map_bias"]))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        maps, found = [values[name] for name in self.inputs], []
        for tokens, *gate in _samples(maps):
            for group in (tokens[batch] for batch in batches(len(tokens), len(tokens))):
                found.append(
                    self._normalize(numbers, group, self._contexts(numbers, group, tokens, *gate))
                )
        normalized = np.concatenate(found).reshape(maps[0].shape)
        if self.gives_map:
            return saturate(
                normalized * numbers["map_multiplier"] + numbers["map_bias"] >> AFFINE_SHIFT
            )
        return normalized.sum((1, 2), keepdims=True) >> (graph.positions(self) - 1).bit_length()

    def _contexts(
        self, numbers: Numbers, group: Integers, tokens: Integers, *gate: Integers
    ) -> Integers:
        """For each token of `group`, every head's weighted mean of the tokens, from 0 to 4,095."""
        layer, shift, found = Affine.of(numbers, "query_"), int(numbers["score_shift"]), []
        scaled = product(group, layer.weights) * layer.multiplier + layer.bias
        wide = np.clip(scaled >> WIDE_QUERY_SHIFT, -2048, 2047)
        heads = np.split(
            wide if self.wide_queries else saturate(scaled >> AFFINE_SHIFT), self.heads, 1
        )
        for head, sharpness in enumerate(numbers["sharpness"]):
            scores = product(heads[head], tokens.T)
            for biases in gate:
                scores += (
                    biases[:, head].astype(np.int32) * numbers["gate_multiplier"][head]
                    >> GATE_SHIFT
                )
            gaps = (scores.max(1, keepdims=True) - scores) * sharpness + (1 << shift >> 1) >> shift
            weights = EXP_TABLE.take(gaps, mode="clip")
            total = weights.sum(1, keepdims=True, dtype=np.int64)
            drop = excess_bits(total, 12)
            reciprocal = (1 << 31) // (total << 8 >> drop)
            sums = product(weights, tokens.astype(np.int16) - ZERO)
            found.append(((sums >> drop) * reciprocal + (1 << 18)) >> 19)
        return np.hstack(found)

    def _normalize(self, numbers: Numbers, group: Integers, context: Integers) -> Integers:
        """`normalize(token + attention)`, each token a vector of length 2**14."""
        output, epsilon = Affine.of(numbers, "output_"), numbers["epsilon"]
        sums = product(context, output.weights).astype(np.int64)
        sums = (sums >> numbers["output_shift"]) * output.multiplier
        residual = sums + group * numbers["skip"] + output.bias >> RESIDUAL_SHIFT
        total = residual.sum(1, keepdims=True)
        centred = residual - np.sign(total) * (np.abs(total) // self.channels)
        # Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign.
        largest = np.maximum(np.abs(centred).max(1, keepdims=True), epsilon)
        drop = excess_bits(largest, 11)
        centred = centred + (1 << drop >> 1) >> drop
        squares = (centred * centred).sum(1, keepdims=True) + (epsilon >> drop) ** 2
        reciprocal = (1 << NORM_BITS + 15) // np.sqrt(squares).astype(np.int64)
        return (centred * reciprocal >> 15).astype(np.int32)

    def quantize(self, q: "Quantizer") -> None:
        assert q.calibration
        (origin,), (scale, zero), seen = q.origins[self.name], q.read(self), q.calibration
        w = {part: array.astype(np.float64) for part, array in q.network.weights_of(origin).items()}
        per_head, offset = (
            np.tile(scale, self.heads),
            np.tile(zero - ZERO, self.heads) * CONTEXT_STEPS,
        )
        kernel = w["output_kernel"] * (per_head / CONTEXT_STEPS)[:, None]
        # Normalizing removes what all channels share, so the weights need not spend bits on it.
        kernel -= kernel.mean(1, keepdims=True)
        contexts = seen.moments[f"{self.name}/attended"].scaled(CONTEXT_STEPS / per_head, offset)
        output = Linear(kernel, w["output_bias"] - zero * scale - offset @ kernel, contexts)
        node, numbers = self._choose_queries(q, w, output)
        epsilon = math.sqrt(self.channels * LAYER_NORM_EPSILON)
        unit = max((output.reach(MAX_CONTEXT) + 128 * scale).max(), epsilon) / ROOM
        # The largest multiplier gets 8 bits, and the sums give up as many as that needs.
        shift = int(np.clip(8 - np.log2(np.abs(kernel).max() / 127 / unit + TINY), 0, 30))
        numbers |= output.round(unit, shift=shift).named("output_")
        numbers |= {"output_shift": int32(shift), "skip": int32(scale / unit)}
        numbers["epsilon"] = int32(max(epsilon / unit / 2**RESIDUAL_SHIFT, 1))
        unit, ones = math.sqrt(self.channels) / 2**NORM_BITS, np.ones(self.channels)
        if self.gives_map:
            scale, zero = q.covering(
                self, ones * 2 * MAX_NORMALIZED * unit * 2**AFFINE_SHIFT / ROOM
            )
            numbers["map_multiplier"] = int32(unit / scale * 2**AFFINE_SHIFT)
            numbers["map_bias"] = int32((zero + 0.5) * 2**AFFINE_SHIFT)
        else:
            tokens = q.graph.positions(self)
            scale, zero = ones * (unit * 2 ** (tokens - 1).bit_length() / tokens), 0 * ones
        q.add(node, numbers, (scale, zero))

    def _choose_queries(
        self, q: "Quantizer", w: dict[str, Any], output: Linear
    ) -> tuple["Attention", Numbers]:
        """8 bits, unless 12 give another output on a few samples, or another layer needed them."""
        assert q.calibration
        seen, scales = q.calibration, [q.scales[name] for name in self.inputs]
        (scale, zero), gate = scales[0], scales[1][0] if self.gated else np.zeros(self.heads)
        most_shift, is_wide = q.shared.get(Attention, (16, False))
        # Queries take on the tokens' scales, so that a score is a plain sum of products.
        per_head = np.tile(scale, self.heads)
        kernel = w["query_kernel"] * scale[:, None] * per_head
        tokens = seen.moments[f"{self.name}/queries"].scaled(1 / scale, zero)
        query = Linear(kernel, w["query_bias"] * per_head - zero @ kernel, tokens)
        peaks = np.abs(seen.seen[f"{self.name}/queries"]).max(0) * per_head
        maps = [int8(seen.kept[f"{self.name}/input{n}"] / s + z) for n, (s, z) in enumerate(scales)]
        samples, rng = list(_samples(maps)), np.random.default_rng(0)
        groups = [rng.permutation(sample[0])[:_QUERIES_PER_SAMPLE] for sample in samples]

        def normalized(node: Attention, numbers: Numbers) -> Floats:
            pairs = zip(groups, samples, strict=True)
            contexts = np.concatenate(
                [node._contexts(numbers, group, *read) for group, read in pairs]
            )
            residual = contexts @ output.kernel + output.bias + np.concatenate(groups) * scale
            spread = np.sqrt(residual.var(1, keepdims=True) + LAYER_NORM_EPSILON)
            return (residual - residual.mean(1, keepdims=True)) / spread

        nodes = self, self.model_copy(update={"wide_queries": True})
        narrow, wide = ((node, node._queries(query, peaks, gate, most_shift)) for node in nodes)
        differ = is_wide or np.std(normalized(*narrow) - normalized(*wide)) > _MAX_NARROW_ERROR
        return wide if differ else narrow

    def _queries(
        self, layer: Linear, peaks: Floats, gate_scale: Floats, most_shift: int
    ) -> Numbers:
        finer = 2 ** (AFFINE_SHIFT - WIDE_QUERY_SHIFT) if self.wide_queries else 1
        needed = np.maximum(peaks / 127, layer.reach() * 2**AFFINE_SHIFT / ROOM)
        steps = needed.reshape(self.heads, -1).max(1) / finer / EXP_STEP + TINY
        gate_span = gate_scale * 2**GATE_SHIFT / EXP_STEP
        steps = np.maximum(steps, gate_span / self.max_gate)
        shift = int(np.clip(np.floor(np.log2(self.max_sharpness / steps.max())), 1, most_shift))
        sharpness = np.ceil(steps * 2**shift)
        scale = np.repeat(sharpness / 2**shift * EXP_STEP * finer, self.channels)
        gate = {"gate_multiplier": int32(gate_span * 2**shift / sharpness)} if self.gated else {}
        return gate | {
            **layer.to_int8(scale, 0, 0.5 / finer).named("query_"),
            # A head past the limit already gives all its weight to the best score.
            "sharpness": int32(np.minimum(sharpness, self.max_sharpness)),
            "score_shift": int32(shift),
        }

    def steps(self, layout: "Layout") -> Iterable[Step]:
        yield Tokens(layout, self, self.inputs[:1], tokens := f"{self.name}/tokens")
        yield Attend(layout, self, (tokens, *self.inputs[1:]), self.name)


def _in_halves(layout: "Layout") -> bool:
    """Whether the matrices are int16, so that the products need not widen them."""
    return layout.for_speed and isinstance(layout.path, Dsp)


def _samples(maps: list[Integers]) -> Iterable[tuple[Integers, ...]]:
    """Each sample's tokens, and its gate if there is one, with a row for each token."""
    return zip(*(x.reshape(len(x), -1, x.shape[3]) for x in maps), strict=True)
