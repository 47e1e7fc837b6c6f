"""A model file as an importer reads it, before any task gives its ends a meaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from omniflex_edge.graph import Floats, Network, Shape, ops
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.support.errors import InputError

TOLERANCE = 1e-3
TOLERANCE_STEPS = 1

FileFormat = Literal["keras", "tflite"]


class End(NamedTuple):
    """An input or an output, as the file names and shapes it, at a batch of 1."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Source:
    format: FileFormat
    network: Network
    """Its inputs and outputs hold the file's elements in the file's order."""
    inputs: tuple[End, ...]
    outputs: tuple[End, ...]
    proof: str
    """How it was shown to compute what the file does."""
    pixel_range: PixelRange | None = None
    """What the file shows that it takes for black and for white, if it does."""
    dropout: float = 0.0
    content: bytes | None = None
    """An int8 `.tflite` file's bytes."""


def probes(shape: Shape, span: tuple[float, float] = (0, 1)) -> Floats:
    """Four inputs that differ in level and in layout."""
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    noise *= np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, *[1] * len(shape))
    noise.reshape(4, -1)[3, : noise[0].size // 2] = 0
    return noise * np.float32(span[1] - span[0]) + np.float32(span[0])


def prove(network: Network, inputs: Sequence[Floats], theirs: Sequence[Floats], by: str) -> str:
    """Compare a float network's outputs with a runtime's, each as a share of its largest."""
    worst, values = 0.0, network.trace(*inputs)
    makers = {node.name: node for node in network.graph.nodes}
    for name, expected in zip(network.graph.outputs, theirs, strict=True):
        pair = np.array(
            [values[name].reshape(len(expected), -1), expected.reshape(len(expected), -1)]
        )
        sizes, last = pair[0], makers.get(name)
        if last and getattr(last.op, "function", None) in ("softmax", "sigmoid"):
            # Confident probabilities would hide a difference. Errors grow with the largest logit.
            pair, sizes = np.log(np.maximum(pair, 1e-20)), values[last.inputs[0]]
        largest = np.abs(sizes).reshape(len(expected), -1).max(1)
        worst = float(np.max([worst, *np.abs(pair[0] - pair[1]).max(1) / (1 + largest)]))
    if not worst <= TOLERANCE:
        raise InputError(f"as it was read, its outputs differ from {by}'s by {worst:.2g}")
    return f"its outputs match {by}'s to {worst:.0e}"


def prove_layers(
    translated: Network, inputs: Sequence[Floats], theirs: Callable[[str], Floats | None], by: str
) -> str:
    """Compare each rounded value of a quantized file with a runtime's, for one sample.

    Each layer reads the runtime's own values, so that rounding cannot build up and hide a fault.
    """
    values = dict(zip(translated.graph.inputs, inputs, strict=True))
    for node in translated.graph.nodes:
        ours = node.op.forward(translated.weights_of(node), *(values[x] for x in node.inputs))
        expected = theirs(node.name)
        values[node.name] = ours if expected is None else expected.reshape(ours.shape)
        steps = 0.0
        if isinstance(node.op, ops.Quantize):
            steps = np.abs(values[node.name] - ours).max() / node.op.to.scale
        if not steps < TOLERANCE_STEPS + 0.5:
            raise InputError(
                f"its {node.label}, as it was read, differs from {by}'s by {steps:.0f} steps"
            )
    return f"each layer matches {by}'s to one step"
