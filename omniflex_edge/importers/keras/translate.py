"""A Keras file's layers, one at a time, as the graph's operators."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.graph import Floats, ops
from omniflex_edge.importers import refusals
from omniflex_edge.importers.keras import vocabulary
from omniflex_edge.importers.keras.layers import KerasLayer, LayerCall
from omniflex_edge.importers.translation import Tensor, Translation

_KERAS_EPSILON = 1e-7
_BINARY: dict[str, ops.AnyOp] = {
    "Add": ops.Add(),
    "Subtract": ops.Subtract(),
    "Multiply": ops.Multiply(),
}


class KerasTranslation(Translation):
    def run(self, calls: list[LayerCall], inputs: Sequence[Tensor]) -> dict[LayerCall, Tensor]:
        """Raises an `InputError` that names every layer that cannot be translated."""
        refused, values = refusals.Refusals(), dict(zip(calls, inputs, strict=False))
        for call in calls[len(inputs) :]:
            layer, self.label = call.layer, refusals.printable(call.layer.name)
            given = [values.get(a) if isinstance(a, LayerCall) else a for a in call.arguments]
            try:
                if layer.kind == "Unsupported":
                    raise ValueError(layer.settings["reason"])
                # What follows a refused layer has no known shape, so only its kind is judged.
                counts = vocabulary.weight_counts(layer.kind, layer.settings)
                if len(layer.weights) == sum(counts) and all(x is not None for x in given):
                    y = self._layer(layer, given)
                    values[call] = self._activated(y, layer.settings.get("activation", "linear"))
            except ValueError as error:
                cause = refusals.reason(error)
                named = f"{layer.entry['class_name']} {cause}" if cause[:1].islower() else cause
                refused.add(refusals.printable(named, 300), repr(self.label))
        refused.check()
        return values

    def _activated(self, x: Tensor, activation: str | list) -> Tensor:
        name, settings = (activation, {}) if isinstance(activation, str) else activation
        return self.activate(x, name, **settings)

    def _layer(self, layer: KerasLayer, inputs: list[Any]) -> Tensor:
        x, s, w = inputs[0], layer.settings, layer.weights
        shape = self.shape(x)
        match layer.kind:
            case "Identity" | "Dropout" | "Activation":
                return x
            case "Flatten":
                return self.reshape(x, (1, -1))
            case "Reshape":
                return self.reshape(x, (1, *s["target_shape"]))
            case "Resizing" | "RandomCrop" if shape[1:3] == (s["height"], s["width"]):
                return x
            case "Resizing" | "RandomCrop":
                raise ValueError(f"{layer.entry['class_name']} that changes a map's size")
            case "Conv2D" | "DepthwiseConv2D" | "SeparableConv2D":
                return self._convolution(layer, x)
            case "Dense":
                return self.dense(x, *w)
            case "MaxPooling2D" | "AveragePooling2D":
                pool = ops.MaxPool if layer.kind == "MaxPooling2D" else ops.AveragePool
                stride, same = s["strides"] or s["pool_size"], s["padding"] == "same"
                return self.on_map(x, pool(window=self.window(x, s["pool_size"], stride, same)))
            case "GlobalAveragePooling2D" | "GlobalAveragePooling1D" | "GlobalMaxPooling2D":
                axes, keep = list(range(1, len(shape) - 1)), s.get("keepdims", False)
                return self.reduce(x, "max" if "Max" in layer.kind else "mean", axes, keep)
            case "ZeroPadding2D":
                return self.pad(x, [0, 0, *np.ravel(s["padding"]), 0, 0])
            case "BatchNormalization":
                return self._batch_norm(x, s, w)
            case "Normalization":
                mean, variance = (
                    _along(a, s["axis"], shape) for a in w[:2] or (s["mean"], s["variance"])
                )
                gain = 1 / np.maximum(np.sqrt(variance), _KERAS_EPSILON)
                return self.affine(x, gain, -mean * gain)
            case "Rescaling":
                return self.affine(x, s["scale"], s["offset"])
            case "PositionBias":
                return self.on_map(x, ops.PositionBias(), bias=w[0])
            case "Concatenate":
                return self.concat(inputs, s["axis"])
            case "MultiHeadAttention":
                return self._attention(s, w, *inputs)
            case "LayerNormalization":
                if np.ravel(s["axis"]).tolist() not in ([-1], [len(shape) - 1]):
                    raise ValueError(f"LayerNormalization with axis={s['axis']}")
                gamma, beta = _gamma_and_beta(s, w, shape[-1])
                return self.add(ops.LayerNorm(epsilon=s["epsilon"]), x, gamma=gamma, beta=beta)
            case "TrueDivide":
                return self.divide(*inputs)
        return reduce(partial(self.combine, _BINARY[layer.kind]), inputs)

    def _convolution(self, layer: KerasLayer, x: Tensor) -> Tensor:
        s, (kernel, *rest) = layer.settings, layer.weights
        window = self.window(x, s["kernel_size"], s["strides"], s["padding"] == "same")
        if layer.kind != "Conv2D":
            kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
        if layer.kind == "SeparableConv2D":
            x, (kernel, *rest) = self.conv(x, kernel, None, window), rest
            window = self.window(x, 1, 1, same=False)
        return self.conv(x, kernel, rest[0] if rest else None, window)

    def _batch_norm(self, x: Tensor, s: vocabulary.Settings, w: list[Floats]) -> Tensor:
        *learnt, mean, variance = w
        gamma, beta = _gamma_and_beta(s, learnt, len(mean))
        op = ops.BatchNorm(epsilon=s["epsilon"])
        if variance.min() + op.epsilon <= 0:
            raise ValueError("BatchNormalization with a negative variance")
        return self.along(x, s["axis"], op, gamma=gamma, beta=beta, mean=mean, variance=variance)

    def _attention(
        self, s: vocabulary.Settings, w: list[Floats], query: Tensor, value: Tensor, *key: Tensor
    ) -> Tensor:
        axes, rank = s.get("attention_axes"), len(self.shape(query))
        if axes is not None and [a % rank for a in np.ravel(axes)] != list(range(1, rank - 1)):
            raise ValueError(f"MultiHeadAttention with attention_axes={axes}")
        kernels, biases = (w[::2], [b.ravel() for b in w[1::2]]) if len(w) == 8 else (w, [None] * 4)
        parts = [
            self.dense(x, kernel.reshape(len(kernel), -1), bias)
            for x, kernel, bias in zip(
                (query, (*key, value)[0], value), kernels, biases, strict=False
            )
        ]
        context = self.add(
            ops.DotAttention(heads=s["num_heads"], scale=s["key_dim"] ** -0.5), *parts
        )
        return self.dense(context, kernels[3].reshape(-1, kernels[3].shape[-1]), biases[3])


def _gamma_and_beta(s: vocabulary.Settings, w: list[Floats], count: int) -> tuple[Floats, Floats]:
    return w[0] if s["scale"] else np.ones(count), w[-1] if s["center"] else np.zeros(count)


def _along(values: ArrayLike, axes: Any, shape: tuple[int, ...]) -> Floats:
    """Values that lie along some axes, in a shape that broadcasts to `shape`."""
    kept = {axis % len(shape) for axis in np.ravel([] if axes is None else axes).tolist()}
    lengths = [length if axis in kept else 1 for axis, length in enumerate(shape)]
    return np.reshape(values, lengths) if np.size(values) > 1 else np.ravel(values)
