"""A calibration in TFLite's terms: one range for each tensor, and weights in int8."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.backends.tflite.equalize import channel_gains
from omniflex_edge.graph import Floats, Network, Quantization, ops
from omniflex_edge.graph.arrays import split
from omniflex_edge.quantize.calibration import Calibration
from omniflex_edge.quantize.rounding import round_layer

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
    inputs: Mapping[str, Quantization]
    gains: dict[str, Floats]
    """By which each channel of a tensor is larger than the network's value."""
    ranges: dict[str, tuple[float, float]]
    """Of each tensor that has a counterpart in `activations`."""
    layers: dict[str, RoundedLayer]
    """By the name of the value that each gives."""

    @classmethod
    def of(cls, calibration: Calibration) -> "TfliteCalibration":
        network, gains = calibration.network, channel_gains(calibration)
        ranges, layers = _ranges(calibration), {}
        for name, (source, kernel, bias) in _kernels(network).items():
            moments, before = calibration.moments[name], gains.get(source, np.ones(1))
            groups, depth = moments.mean.shape
            before = before[:, None] if groups > 1 else np.resize(before, (1, depth))
            kernel = (kernel.reshape(depth, groups, -1) / before.T[..., None]).reshape(depth, -1)
            kernel, bias = kernel * gains.get(name, 1), bias * gains.get(name, 1)
            # Per-channel FULLY_CONNECTED is wrong on tflite-runtime, and refused with CMSIS-NN.
            per_channel = "/" not in name and not _is_last_dense(network, name)
            scales = _scales(kernel, bias, ranges[source], per_channel)
            rounded, bias = round_layer(kernel, bias, scales, moments.scaled(before))
            layers[name] = RoundedLayer(np.ascontiguousarray(rounded.T), scales, bias)
        return cls(network, calibration.inputs, gains, ranges, layers)


def activations(network: Network, image: Floats) -> dict[str, Floats]:
    """Every value for one image, with attention's steps under names like `attention/scores`."""
    found = dict(
        zip(network.graph.inputs, split(image[None], network.graph.inputs.values()), strict=True)
    )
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


def _is_last_dense(network: Network, name: str) -> bool:
    return name == network.graph.output and isinstance(network.graph.nodes[-1].op, ops.Dense)


def _kernels(network: Network) -> dict[str, tuple[str, Floats, Floats]]:
    """Each matrix product's input, (inputs, outputs) kernel and bias, by the name of its result."""
    kernels = {}
    for node in network.graph.nodes:
        w, name, source = network.weights_of(node), node.name, "".join(node.inputs[:1])
        if isinstance(node.op, ops.Convolution | ops.Dense):
            kernels[name] = source, w["kernel"].reshape(-1, len(w["bias"])), w["bias"]
        elif isinstance(node.op, ops.Attention):
            kernels[f"{name}/queries"] = source, w["query_kernel"], w["query_bias"]
            kernels[f"{name}/attended"] = f"{name}/context", w["output_kernel"], w["output_bias"]
    return kernels


def _scales(kernel: Floats, bias: Floats, span: tuple[float, float], per_channel: bool) -> Floats:
    peaks = np.abs(kernel).max(0)
    steps = np.maximum(peaks, 1e-3 * peaks.max() + 1e-9) / 127
    # The bias is counted in the input's step times the kernel's, and must fit 32 bits.
    steps = np.maximum(steps, np.abs(bias) * 255 / (span[1] - span[0]) / 2**29)
    return (steps if per_channel else steps.max()[None]).astype(np.float32)


def _ranges(calibration: Calibration) -> dict[str, tuple[float, float]]:
    graph = calibration.network.graph
    spans = {
        n: (float(low.min()), float(high.max())) for n, (low, high) in calibration.typical.items()
    }
    # Only values near a row's best reach a softmax's output, so the rest may saturate.
    lowest, highest = spans[f"{graph.output}/peak"]
    spans[LOGITS] = lowest - _LOGIT_REACH, highest + (highest - lowest) / 4
    for node in graph.nodes:
        if not isinstance(node.op, ops.Attention | ops.DotAttention):
            continue
        name, (rows, columns, _) = node.name, graph.shapes[node.inputs[-1]]
        lowest, highest = spans[f"{name}/best_score"]
        spans.setdefault(f"{name}/context", spans[name])
        reach = _LOGIT_REACH + np.log(rows * columns)
        spans[f"{name}/scores"] = max(lowest - reach, spans[f"{name}/scores"][0]), highest
        # Clipping the few sharpest rows costs far less than rounding every flat one to zero.
        spans[f"{name}/weights"] = 0, spans[f"{name}/usual_best_weight"][1]
    return {name: (low, max(high, low + _LEAST_SPAN)) for name, (low, high) in spans.items()}
