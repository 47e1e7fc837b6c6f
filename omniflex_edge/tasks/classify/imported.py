"""Someone else's network as a classifier: pictures in, and a logit for each class out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omniflex_edge.graph import IMAGE, Floats, Network, Quantized, ops, softmax
from omniflex_edge.graph.draft import Draft
from omniflex_edge.graph.signature import TensorSpec
from omniflex_edge.importers import pixels
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.source import Oracle, Source
from omniflex_edge.models.limits import MAX_CLASSES
from omniflex_edge.support.errors import InputError


class Logits(NamedTuple):
    network: Network
    """It takes the file's values with their channels last, and lacks a last softmax or sigmoid."""
    ending: str | None


@dataclass(frozen=True)
class ClassifierOracle:
    """A file in its own runtime, from pictures to probabilities."""

    oracle: Oracle
    end: TensorSpec
    pixel_range: PixelRange
    ending: str | None

    def __call__(self, images: Floats) -> Floats:
        (found,) = self.oracle(pixels.to_values(images, self.pixel_range, self.end))
        found = found.reshape(len(found), -1)
        if self.ending in ("softmax", "sigmoid"):
            return found if found.shape[1] > 1 else np.hstack([1 - found, found])
        return softmax(found if found.shape[1] > 1 else np.hstack([0 * found, found]))


def logits_of(source: Source) -> Logits:
    """Raises `InputError` if it cannot be a classifier."""
    if (len(source.ends.inputs), len(source.ends.outputs)) != (1, 1):
        raise InputError("a classifier has one input and one output")
    draft, (given,), (end,) = Draft.of(source.network), source.ends.inputs, source.ends.outputs
    shape, size = pixels.picture_shape(given, source.network.graph), end.size
    if size not in (*end.shape, 1) or size > MAX_CLASSES:
        raise InputError(
            f"it ends in the shape {end.shape[1:]}, not in up to {MAX_CLASSES:,} classes' scores"
        )
    if given.layout == "chw" and shape[2] > 1:
        draft.bypass(next(node for node in draft.nodes if IMAGE in node.inputs))  # its transpose
    elif given.layout and shape != source.network.graph.input_shape:
        first = draft.add(ops.Reshape(shape=draft.inputs[IMAGE]), [IMAGE], before=draft.nodes[0])
        draft.redirect(IMAGE, first.name)
        first.inputs = [IMAGE]
        draft.quantization |= {first.name: draft.quantization[IMAGE]} if draft.quantization else {}
    draft.inputs[IMAGE], ending = shape, None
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
    return Logits(draft.network(), ending)
