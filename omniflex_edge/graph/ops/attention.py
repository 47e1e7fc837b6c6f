"""Self-attention with its residual connection and layer normalization, as one operator.

Each position of the map is a token. A second input is a gate: a map with a channel for each head,
which is added to every score that has that position as its key. docs/models.md derives the fold.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape, softmax
from omniflex_edge.graph.ops.base import Arrays, KernelInputs, Observation, Op, WeightShapes

LAYER_NORM_EPSILON = 1e-3


class _Heads(Op):
    INPUTS: ClassVar[range] = range(1, 3)

    heads: PositiveInt

    def output_shape(self, *shapes: Shape) -> Shape:
        if shapes[1:] not in ((), ((*shapes[0][:2], self.heads),)):
            raise ValueError(f"its gate is {shapes[1]}, not one value for each token and head")
        return shapes[0]


class Attention(_Heads):
    """The folded form: tokens serve as keys and values, and the norm has no gain or offset.

    Heads are the outer index of the queries and the contexts.
    """

    TRIES_SAMPLES: ClassVar[bool] = True

    kind: Literal["attention"] = "attention"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        width = shapes[0][2]
        wide = self.heads * width
        queries: WeightShapes = {"query_kernel": (width, wide), "query_bias": (wide,)}
        return queries | {"output_kernel": (wide, width), "output_bias": (width,)}

    def macs(self, *shapes: Shape) -> int:
        rows, columns, width = shapes[0]
        return 2 * self.heads * rows * columns * width * (width + rows * columns)

    def steps(self, w: Arrays, features: Floats, gate: Floats | None = None) -> dict[str, Floats]:
        """Every intermediate result for one HWC map, for quantizers to calibrate on."""
        tokens = features.reshape(-1, features.shape[-1])
        # One row per token and head, the token being the outer index.
        queries = (tokens @ w["query_kernel"] + w["query_bias"]).reshape(-1, tokens.shape[1])
        scores = queries @ tokens.T
        found: dict[str, Floats] = {"queries": queries.reshape(len(tokens), -1)}
        if gate is not None:
            found["ungated"] = scores
            scores = scores + np.tile(gate.reshape(-1, self.heads).T, (len(tokens), 1))
        weights = softmax(scores)
        context = (weights @ tokens).reshape(len(tokens), -1)
        attended = context @ w["output_kernel"] + w["output_bias"]
        residual = tokens + attended
        centred = residual - residual.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True) + LAYER_NORM_EPSILON
        found |= {"scores": scores, "weights": weights, "context": context}
        found |= {"attended": attended, "residual": residual, "centred": centred}
        return found | {"variance": variance, "normalized": centred / np.sqrt(variance)}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        maps = [self.steps(w, *one)["normalized"] for one in zip(*inputs, strict=True)]
        return np.stack(maps).reshape(inputs[0].shape)

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        found = []
        for one in zip(*inputs, strict=True):
            steps = self.steps(w, *one)
            steps["best_score"] = steps["scores"].max(-1, keepdims=True)
            steps["usual_best_weight"] = np.median(steps.pop("weights").max(-1), keepdims=True)
            for square in steps.keys() & {"scores", "ungated"}:
                steps[square] = np.array([[steps[square].min()], [steps[square].max()]])
            found.append(steps)
        inner = {name: np.stack([steps[name] for steps in found]) for name in found[0]}
        seen = {"queries": inputs[0], "attended": inner["context"][:, None]}
        output = inner.pop("normalized").reshape(inputs[0].shape)
        return Observation(output, inner, {name: KernelInputs(x) for name, x in seen.items()})


class SelfAttention(_Heads):
    """`LayerNorm(Z + MultiHeadAttention(Z))` with keys as wide as `Z`: equations 5 and 6."""

    kind: Literal["self_attention"] = "self_attention"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        c, heads = shapes[0][2], self.heads
        found: WeightShapes = {}
        for name in ("query", "key", "value"):
            found |= {f"{name}_kernel": (c, heads, c), f"{name}_bias": (heads, c)}
        found |= {"output_kernel": (heads, c, c), "output_bias": (c,)}
        return found | {"norm_gamma": (c,), "norm_beta": (c,)}

    def macs(self, *shapes: Shape) -> int:
        rows, columns, width = shapes[0]
        return 2 * self.heads * rows * columns * width * (2 * width + rows * columns)

    @property
    def folded(self) -> Attention:
        return Attention(heads=self.heads)

    @staticmethod
    def fold(w: Mapping[str, Any], library: ModuleType = np) -> dict[str, Any]:
        """The weights of `Attention`. With TensorFlow as `library`, one can train through this."""
        einsum, reshape, width = library.einsum, library.reshape, w["output_bias"].shape[0]
        # The key bias adds a constant to each row of scores, which softmax ignores.
        key, output = w["key_kernel"] / width**0.5, w["output_kernel"]
        query_kernel = einsum("ihk,jhk->ihj", w["query_kernel"], key, optimize="greedy")
        output_kernel = einsum("ihk,hkj->hij", w["value_kernel"], output, optimize="greedy")
        return {
            "query_kernel": reshape(query_kernel, (width, -1)),
            "query_bias": reshape(einsum("hk,jhk->hj", w["query_bias"], key), (-1,)),
            "output_kernel": reshape(output_kernel, (-1, width)),
            "output_bias": einsum("hk,hkj->j", w["value_bias"], output) + w["output_bias"],
        }

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.folded.compute(self.fold(w), *inputs) * w["norm_gamma"] + w["norm_beta"]
