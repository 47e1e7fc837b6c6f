"""What the integer graph needs to know about a model: its ranges, and its weights in int8."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.graph.rounding import Moments, round_layer
from omniflex_edge.models import fold
from omniflex_edge.models.fold import FoldedModel
from omniflex_edge.models.weights import Floats
from omniflex_edge.support.progress import bar

# Softmax makes less than one output step of a logit this far below the best.
_LOGIT_REACH = 6.0


@dataclass(frozen=True)
class RoundedLayer:
    kernel: NDArray[np.int8]  # (outputs, inputs)
    scales: Floats  # one, or one for each output
    bias: Floats


@dataclass(frozen=True)
class Calibration:
    ranges: dict[str, tuple[float, float]]
    """Of each activation of `fold.trace`, on training images and on black, grey and white."""
    layers: dict[str, RoundedLayer]
    """By the name of the activation that each gives."""


def calibrate(model: FoldedModel, images: Floats) -> Calibration:
    kernels = _kernels(model)
    moments = {name: Moments(len(kernel)) for name, (kernel, _) in kernels.items()}
    ranges: dict[str, tuple[float, float]] = {}
    with bar("calibrating", len(images), "image") as progress:
        # In float64, the result does not depend on the order in which this machine adds.
        for image in images.astype(np.float64):
            found = fold.trace(model, image)
            _widen(ranges, found)
            for name, inputs in _inputs(model, image, found).items():
                moments[name].add(inputs)
            progress.update()
    for level in (0.0, 0.5, 1.0):
        _widen(ranges, fold.trace(model, np.full(model.spec.input_shape, level)))
    layers = {}
    for name, (kernel, bias) in kernels.items():
        # Per-channel FULLY_CONNECTED is wrong on tflite-runtime, and refused with CMSIS-NN.
        peaks = np.abs(kernel).max(0) if name.startswith("stem") else np.abs(kernel).max()[None]
        scales = (np.maximum(peaks, 1e-3 * peaks.max() + 1e-9) / 127).astype(np.float32)
        seen = moments[name]
        rounded, bias = round_layer(kernel, bias, scales, seen.mean, seen.covariance)
        layers[name] = RoundedLayer(np.ascontiguousarray(rounded.T), scales, bias)
    return Calibration(ranges, layers)


def _kernels(model: FoldedModel) -> dict[str, tuple[Floats, Floats]]:
    kernels = {
        f"stem{index}": (layer.kernel.reshape(-1, layer.conv.channels), layer.bias)
        for index, layer in enumerate(model.stem)
    }
    if attention := model.attention:
        kernels["queries"] = attention.query_kernel, attention.query_bias
        kernels["attended"] = attention.output_kernel, attention.output_bias
    return kernels | {"logits": (model.head_kernel, model.head_bias)}


def _inputs(model: FoldedModel, image: Floats, found: dict[str, Floats]) -> dict[str, Floats]:
    inputs = {
        f"stem{index}": fold.patches(found[f"stem{index - 1}"] if index else image, layer.conv)
        for index, layer in enumerate(model.stem)
    }
    if model.attention:
        inputs |= {"queries": found["tokens"], "attended": found["context"]}
    return inputs | {"logits": found["pooled"]}


def _widen(ranges: dict[str, tuple[float, float]], found: dict[str, Floats]) -> None:
    spans = {name: (values.min(), values.max()) for name, values in found.items()}
    # Only values near a row's best reach a softmax's output, so the rest may saturate.
    spans["logits"] = found["logits"].max() - _LOGIT_REACH, found["logits"].max()
    if "scores" in found:
        best = found["scores"].max(-1)
        reach = _LOGIT_REACH + np.log(found["scores"].shape[-1])
        spans["scores"] = max(best.min() - reach, spans["scores"][0]), best.max()
        # Clipping the few sharpest rows costs far less than rounding every flat one to zero.
        spans["weights"] = 0, np.median(found["weights"].max(-1))
    for name, (low, high) in spans.items():
        old_low, old_high = ranges.get(name, (low, high))
        ranges[name] = float(min(low, old_low)), float(max(high, old_high))
