"""Someone else's network as a classifier: pictures in, and a logit for each class out."""

import math

import numpy as np

from omniflex_edge.graph import Network, Quantized, ops
from omniflex_edge.graph.draft import Draft
from omniflex_edge.importers.source import Source
from omniflex_edge.models.limits import MAX_CLASSES, MAX_INPUT_CHANNELS, MAX_SIDE
from omniflex_edge.support.errors import InputError


def logits_of(source: Source) -> Network:
    """Up to any last softmax or sigmoid. Raises `InputError` if it cannot be a classifier."""
    if (len(source.inputs), len(source.outputs)) != (1, 1):
        raise InputError("a classifier has one input and one output")
    draft, (given,), (end,) = Draft.of(source.network), source.inputs, source.outputs
    (rows, columns, channels), size = source.network.graph.input_shape, math.prod(end.shape)
    if max(rows, columns) > MAX_SIDE or channels > MAX_INPUT_CHANNELS:
        raise InputError(
            f"its input has the shape {given.shape[1:]}, which is not that of a picture of up to "
            f"{MAX_SIDE} pixels a side and {MAX_INPUT_CHANNELS} channels"
        )
    if size not in end.shape or size > MAX_CLASSES:
        raise InputError(
            f"it ends in the shape {end.shape[1:]}, not in up to {MAX_CLASSES:,} classes' scores"
        )
    ending = None
    while last := draft.producer(draft.outputs[0]):
        function = getattr(last.op, "function", None)
        if function in ("softmax", "log_softmax", "sigmoid") and not ending:
            ending = function
        elif not isinstance(last.op, ops.Reshape) and last.op != ops.Scale():
            break
        draft.outputs = list(last.inputs)
    if ending == "sigmoid" and size > 1:
        raise InputError(f"it ends in {size} sigmoids, and so is not a choice of one class")
    if draft.shapes[draft.outputs[0]] != (1, 1, size) or (size == 1 and ending == "softmax"):
        raise InputError("it does not end in one score for each class")
    if size == 1:
        # The sigmoid of z is the second probability of the softmax of (0, z).
        held = draft.quantization.get(logit := draft.outputs[0])
        kernel = (
            Quantized(np.array([[0, 127]], np.int8), np.array(1 / 127))
            if held
            else np.array([[0, 1]])
        )
        draft.outputs = [
            draft.add(ops.Dense(channels=2, bias=False), [logit], {"kernel": kernel}).name
        ]
        draft.quantization |= {draft.outputs[0]: held} if held else {}
    return draft.network()
