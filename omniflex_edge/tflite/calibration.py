"""What the integer graph needs to know about a model: its ranges, and its weights in int8."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph import IMAGE, Floats, Network, ops
from omniflex_edge.graph.rounding import Moments, round_layer
from omniflex_edge.support.progress import bar
from omniflex_edge.tflite.equalize import equalize

LOGITS = "/logits"
"""In `TfliteCalibration.ranges`: the part of the logits' range that a softmax needs."""

# Softmax makes less than one output step of a logit this far below the best.
_LOGIT_REACH = 6.0
# A dead layer would otherwise get a scale so fine that runtimes refuse it.
_LEAST_SPAN = 1e-3


@dataclass(frozen=True)
class RoundedLayer:
    kernel: NDArray[np.int8]  # (outputs, inputs of one output)
    scales: Floats  # one, or one for each output
    bias: Floats


@dataclass(frozen=True)
class TfliteCalibration:
    network: Network
    """The equalized network, which the other two describe."""
    ranges: dict[str, tuple[float, float]]
    """Of each value of `activations`, on training images and on black, grey and white."""
    layers: dict[str, RoundedLayer]
    """By the name of the value that each gives."""


def calibrate(folded: Network, images: Floats) -> TfliteCalibration:
    flat = np.reshape([0, 0.5, 1], (3, 1, 1, 1)) * np.ones(folded.graph.input_shape)
    network = equalize(folded, np.concatenate([images, flat], dtype=np.float32))
    output, kernels = network.graph.output, _kernels(network)
    moments = {name: Moments(len(kernel)) for name, (_, kernel, _) in kernels.items()}
    taps: dict[str, Floats] = defaultdict(lambda: np.zeros(1))
    ranges: dict[str, tuple[float, float]] = {}
    with bar("calibrating", len(images), "image") as progress:
        # In float64, the result does not depend on the order in which this machine adds.
        for image in images.astype(np.float64):
            found = activations(network, image)
            _widen(ranges, found, output)
            for name, inputs in _inputs(network, found):
                if name in moments:
                    moments[name].add(inputs)
                else:
                    taps[name] = taps[name] + inputs / len(images)
            progress.update()
    for image in flat:
        _widen(ranges, activations(network, image), output)
    ranges = {name: (low, max(high, low + _LEAST_SPAN)) for name, (low, high) in ranges.items()}
    layers = {}
    for name, (source, kernel, bias) in kernels.items():
        # Per-channel FULLY_CONNECTED is wrong on tflite-runtime, and refused with CMSIS-NN.
        per_channel = "/" not in name and not _is_classifier(network, name)
        scales = _scales(kernel, bias, ranges[source], per_channel)
        seen = moments[name]
        rounded, bias = round_layer(kernel, bias, scales, seen.mean, seen.covariance)
        layers[name] = RoundedLayer(np.ascontiguousarray(rounded.T), scales, bias)
    for node in network.graph.nodes:
        if isinstance(node.op, ops.DepthwiseConv):
            w = network.weights_of(node)
            kernel = w["kernel"].reshape(node.op.window.taps, -1)
            scales = _scales(kernel, w["bias"], ranges[node.inputs[0]], per_channel=True)
            rounded = np.round(kernel / scales).astype(np.int8)
            bias = w["bias"] + (taps[node.name] * (kernel - rounded * scales)).sum(0)
            layers[node.name] = RoundedLayer(rounded.T, scales, bias)
    return TfliteCalibration(network, ranges, layers)


def activations(network: Network, image: Floats) -> dict[str, Floats]:
    """Every value for one image, with attention's steps under names like `attention/scores`."""
    found = {IMAGE: image[None]}
    for node in network.graph.nodes:
        w, inputs = network.weights_of(node), [found[name] for name in node.inputs]
        if isinstance(node.op, ops.Attention):
            steps = node.op.steps(w, *(x[0] for x in inputs))
            result = steps.pop("normalized").reshape(inputs[0].shape)
            found |= {f"{node.name}/{step}": values for step, values in steps.items()}
        else:
            result = node.op.forward(w, *inputs)
        found[node.name] = result
    return found


def _is_classifier(network: Network, name: str) -> bool:
    return name == network.graph.output and isinstance(network.graph.nodes[-1].op, ops.Dense)


def _kernels(network: Network) -> dict[str, tuple[str, Floats, Floats]]:
    """Each matrix product's input, (inputs, outputs) kernel and bias, by the name of its result."""
    kernels = {}
    for node in network.graph.nodes:
        w, name, source = network.weights_of(node), node.name, node.inputs[0]
        if isinstance(node.op, ops.Conv | ops.Dense):
            kernels[name] = source, w["kernel"].reshape(-1, node.op.channels), w["bias"]
        elif isinstance(node.op, ops.Attention):
            kernels[f"{name}/queries"] = source, w["query_kernel"], w["query_bias"]
            kernels[f"{name}/attended"] = f"{name}/context", w["output_kernel"], w["output_bias"]
    return kernels


def _inputs(network: Network, found: dict[str, Floats]) -> Iterator[tuple[str, Floats]]:
    """What each kernel multiplies. For a depthwise one, only the mean at each tap."""
    for node in network.graph.nodes:
        op, x = node.op, found[node.inputs[0]]
        if isinstance(op, ops.Conv):
            yield node.name, op.patches(x)
        elif isinstance(op, ops.DepthwiseConv):
            means = op.window.views(x, op.fill or 0).mean((0, 1, 2))
            yield node.name, means.reshape(op.window.taps, -1).repeat(op.multiplier, 1)
        elif isinstance(op, ops.Dense):
            yield node.name, x
        elif isinstance(op, ops.Attention):
            yield f"{node.name}/queries", x
            yield f"{node.name}/attended", found[f"{node.name}/context"]


def _scales(kernel: Floats, bias: Floats, span: tuple[float, float], per_channel: bool) -> Floats:
    peaks = np.abs(kernel).max(0)
    steps = np.maximum(peaks, 1e-3 * peaks.max() + 1e-9) / 127
    # The bias is counted in the input's step times the kernel's, and must fit 32 bits.
    steps = np.maximum(steps, np.abs(bias) * 255 / (span[1] - span[0]) / 2**29)
    return (steps if per_channel else steps.max()[None]).astype(np.float32)


def _widen(ranges: dict[str, tuple[float, float]], found: dict[str, Floats], output: str) -> None:
    spans = {name: (values.min(), values.max()) for name, values in found.items()}
    # Only values near a row's best reach a softmax's output, so the rest may saturate.
    spans[LOGITS] = found[output].max() - _LOGIT_REACH, found[output].max()
    for name, values in found.items():
        if name.endswith("/scores"):
            best, reach = values.max(-1), _LOGIT_REACH + np.log(values.shape[-1])
            spans[name] = max(best.min() - reach, spans[name][0]), best.max()
        elif name.endswith("/weights"):
            # Clipping the few sharpest rows costs far less than rounding every flat one to zero.
            spans[name] = 0, np.median(values.max(-1))
    for name, (low, high) in spans.items():
        old_low, old_high = ranges.get(name, (low, high))
        ranges[name] = float(min(low, old_low)), float(max(high, old_high))
