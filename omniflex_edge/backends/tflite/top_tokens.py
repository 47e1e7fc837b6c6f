"""The tokens that rank highest. TFLite Micro has no TOPK_V2, so they are taken one at a time."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.backends.tflite.operators import Operators
from omniflex_edge.backends.tflite.write import TensorHandle
from omniflex_edge.graph import Quantization

_INDEX, _MASK = Quantization(0, bits=32), Quantization(0, bits=1)


def top_tokens(
    add: Operators, name: str, tokens: TensorHandle, ranked: TensorHandle, count: int
) -> TensorHandle:
    """Both inputs are int8 (1, tokens, channels)."""
    (_, total, channels), (low, high) = tokens.shape, add.span(f"{name}/ranks", 8)
    # The lowest integer is left for the ranks that are struck out.
    quant = Quantization.covering(min(low, 0) - (high - low) / 100, high)
    ranks = add.apply("MEAN", [ranked, (2,)], (1, total), quant)
    struck, least = (
        add.writer.constant(np.array([level], np.int8), [quant.scale], quant.zero_point)
        for level in (-128, -127)
    )
    ranks, chosen = add.apply("MAXIMUM", [ranks, least], ranks.shape, quant), list[TensorHandle]()
    for _ in range(count):
        if chosen:
            taken = add.apply("EQUAL", [tuple(range(total)), chosen[-1]], (total,), _MASK)
            ranks = add.apply("SELECT_V2", [taken, struck, ranks], ranks.shape, quant)
        best = add.apply("ARG_MAX", [ranks, (1,)], (1,), _INDEX, outputType=schema.TensorType.INT32)
        chosen.append(best)
    order = add.concatenate(chosen, axis=0)
    return add.apply("GATHER", [tokens, order], (1, count, channels), tokens.quant, axis=1)
