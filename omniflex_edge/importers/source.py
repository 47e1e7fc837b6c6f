"""A model file as an importer reads it, before any task gives its ends a meaning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from omniflex_edge.graph import IMAGE, Floats, Network, Shape, ops
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.refusals import MAX_ENDS, printable, within
from omniflex_edge.support.errors import InputError

TOLERANCE = 1e-3
_MOST_STEPS = 2
"""By which a runtime's fixed-point functions may miss a value, if they are right on average."""
FileFormat = Literal["keras", "tflite", "onnx"]


class Oracle(Protocol):
    """A file in its own runtime. It can be pickled."""

    @property
    def name(self) -> str: ...

    def __call__(self, *inputs: Floats) -> list[Floats]:
        """The real outputs for real inputs, with samples along the first axis."""


@dataclass(frozen=True)
class Source:
    format: FileFormat
    network: Network
    ends: Signature
    """As the file names and shapes them."""
    proof: str
    """How it was shown to compute what the file does."""
    pixel_range: PixelRange | None = None
    """What the file shows that it takes for black and for white, if it does."""
    dropout: float = 0.0
    tflite: bytes | None = None
    """An int8 `.tflite` file's bytes."""
    oracle: Oracle | None = None


def input_names(count: int) -> list[str]:
    """For a graph. A file's own names may hold anything."""
    return [IMAGE] if count == 1 else [f"input{number}" for number in range(count)]


def ends_of(
    inputs: Iterable[tuple[object, Shape]], outputs: Iterable[tuple[object, Shape]]
) -> Signature:
    found = [
        [TensorSpec(name=printable(name), shape=shape) for name, shape in each]
        for each in (inputs, outputs)
    ]
    within(max(map(len, found)), MAX_ENDS, "inputs or outputs")
    return Signature(inputs=found[0], outputs=found[1])


def probes(shape: Shape, span: tuple[float, float] = (0, 1), seed: int = 0) -> Floats:
    """Four inputs that differ in level and in layout."""
    noise = np.random.default_rng(seed).random((4, *shape), np.float32)
    noise *= np.array([1, 0.5, 0.1, 1], np.float32).reshape(-1, *[1] * len(shape))
    noise.reshape(4, -1)[3, : noise[0].size // 2] = 0
    return noise * np.float32(span[1] - span[0]) + np.float32(span[0])


def probes_for(network: Network, span: tuple[float, float] = (0, 1)) -> list[Floats]:
    """For each input: over its own range if it has one."""
    held = network.quantization
    inputs = enumerate(network.graph.inputs.items())
    return [probes(shape, held[name].span if held else span, n) for n, (name, shape) in inputs]


def prove(
    network: Network,
    inputs: Sequence[Floats],
    theirs: Sequence[Floats],
    by: str,
    tolerance: float = TOLERANCE,
) -> str:
    """Compare a float network's outputs with a runtime's, each as a share of its largest."""
    with np.errstate(all="ignore"):
        worst = _difference(network, network.trace(*inputs), theirs)
    if not worst <= tolerance:
        raise InputError(f"as it was read, its outputs differ from {by}'s by {worst:.2g}")
    return f"its outputs match {by}'s to {worst:.0e}"


def _difference(network: Network, values: dict[str, Floats], theirs: Sequence[Floats]) -> float:
    worst, makers = 0.0, {node.name: node for node in network.graph.nodes}
    for name, expected in zip(network.graph.outputs, theirs, strict=True):
        pair = np.array([each.reshape(len(expected), -1) for each in (values[name], expected)])
        sizes, last = pair[0], makers.get(name)
        if last and getattr(last.op, "function", None) in ("softmax", "sigmoid"):
            # Confident probabilities would hide a difference. Errors grow with the largest logit.
            # Runtimes round the smallest sigmoids coarsely.
            least = 1e-20 if isinstance(last.op, ops.Softmax) else 1e-3
            pair, sizes = np.log(np.maximum(pair, least)), values[last.inputs[0]]
        pair = np.where(np.isfinite(pair).any(0), pair, 0)  # where both leave a function's domain
        largest = np.nan_to_num(np.abs(sizes), posinf=0).reshape(len(expected), -1).max(1)
        worst = float(np.max([worst, *np.abs(pair[0] - pair[1]).max(1) / (1 + largest)]))
    return worst


def prove_layers(
    translated: Network,
    inputs: Sequence[Floats],
    run: Callable[..., tuple[Mapping[str, Floats], list[Floats]]],
    by: str,
) -> str:
    """Compare each rounded value of a quantized file with a runtime's.

    `run` gives those values by node, and the outputs, for one sample. Each layer reads the
    runtime's own values, so that rounding cannot build up and hide a fault.
    """
    graph, worst = translated.graph, 1
    for sample in zip(*inputs, strict=True):
        theirs, outputs = run(*sample)
        shaped = zip(graph.inputs.items(), sample, strict=True)
        values = {name: x.reshape(1, *shape) for (name, shape), x in shaped}
        for node in graph.nodes:
            ours = node.op.forward(translated.weights_of(node), *(values[x] for x in node.inputs))
            values[node.name] = theirs.get(node.name, ours).reshape(ours.shape)
            if isinstance(node.op, ops.Quantize):
                steps = np.round(np.abs(values[node.name] - ours) / node.op.to.scale)
                if not steps.max() <= 1 + (_MOST_STEPS - 1) * (steps.mean() < 0.5):
                    raise InputError(
                        f"its {node.label}, as it was read, differs from {by}'s by "
                        f"{steps.max():.0f} steps"
                    )
                worst = max(worst, int(steps.max()))
        if not _difference(translated, values, [output[None] for output in outputs]) <= TOLERANCE:
            raise InputError(f"as it was read, its outputs differ from {by}'s")
    return f"each layer matches {by}'s to {'one step' if worst == 1 else f'{worst} steps'}"
