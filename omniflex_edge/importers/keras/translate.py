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
                    values[call] = self._activated(
                        y, layer.settings.get("activation", ("linear", {}))
                    )
            except ValueError as error:
                cause = refusals.reason(error)
                named = f"{layer.entry.get('class_name')} {cause}" if cause[:1].islower() else cause
                refused.add(refusals.printable(named, 300), repr(self.label))
        refused.check()
        return values

    def _activated(self, x: Tensor, activation: tuple[str, vocabulary.Settings]) -> Tensor:
        name, settings = activation
        return self.clip(x, **settings) if name == "clip" else self.activate(x, name, **settings)

    def _layer(self, layer: KerasLayer, inputs: list[Any]) -> Any:
        x, s, w = inputs[0], layer.settings, layer.weights
        match layer.kind:
            case "Identity" | "Dropout" | "Activation":
                return x
            case "Part":
                return x[s["place"]]
            case kind if "kernel_size" in s or "pool_size" in s or kind.startswith("UpSampling"):
                return self._sliding(layer, x)
            case "Dense":
                return self.dense(x, *w)
            case "Matmul":
                return self.matmul(*inputs)
            case "Einsum":
                return self.einsum(s["subscripts"], *inputs)
            case "EinsumDense":
                return reduce(
                    partial(self.combine, ops.Add()), w[1:], self.einsum(s["equation"], x, w[0])
                )
            case "BatchNormalization":
                return self._batch_norm(x, s, w)
            case "Normalization":
                mean, variance = (
                    _along(a, s["axis"], self.shape(x)) for a in w[:2] or (s["mean"], s["variance"])
                )
                gain = 1 / np.maximum(np.sqrt(variance), _KERAS_EPSILON)
                return self.affine(x, gain, -mean * gain)
            case "Rescaling":
                return self.affine(x, s["scale"], s["offset"])
            case "Negative":
                return self.affine(x, -1)
            case "PReLU":
                return self.prelu(x, w[0])
            case "PositionBias":
                return self.on_map(x, ops.PositionBias(), bias=w[0])
            case "TopTokens":
                return self.top_tokens(x, inputs[1], s["count"])
            case "MultiHeadAttention":
                return self._attention(s, w, *inputs)
            case "LayerNormalization":
                if np.ravel(s["axis"]).tolist() not in ([-1], [len(self.shape(x)) - 1]):
                    raise ValueError(f"LayerNormalization with axis={s['axis']}")
                gamma, beta = _gamma_and_beta(s, w, self.shape(x)[-1])
                return self.add(ops.LayerNorm(epsilon=s["epsilon"]), x, gamma=gamma, beta=beta)
            case kind if kind.startswith("Global"):
                axes = list(range(1, len(self.shape(x)) - 1))
                return self.reduce(
                    x, "max" if "Max" in kind else "mean", axes, s.get("keepdims", False)
                )
            case "Mean" | "Sum" | "Max" | "Min":
                return self.reduce(
                    x, layer.kind.lower(), self._off_batch(x, s["axis"]), s["keepdims"]
                )
            case "TrueDivide":
                return self.divide(*inputs)
            case "Power":
                return self.activate(x, "power", alpha=self.constant(inputs[1]).item())
            case "Maximum" | "Minimum":
                return reduce(
                    partial(self.extreme, "maximum" if layer.kind == "Maximum" else "minimum"),
                    inputs,
                )
            case "Average":
                return self.affine(
                    reduce(partial(self.combine, ops.Add()), inputs), 1 / len(inputs)
                )
            case kind if kind in _BINARY:
                return reduce(partial(self.combine, _BINARY[kind]), inputs)
        return self._move(layer, inputs)

    def _off_batch(self, x: Tensor, axes: Any) -> Any:
        if axes is None or 0 in np.ravel(axes) % len(self.shape(x)):
            raise ValueError("across the batch")
        return axes

    def _move(self, layer: KerasLayer, inputs: list[Any]) -> Any:
        x, s, shape = inputs[0], layer.settings, self.shape(inputs[0])
        match layer.kind:
            case "Flatten":
                return self.reshape(x, (1, -1))
            case "Reshape":
                return self.reshape(x, s.get("newshape") or (1, *s["target_shape"]))
            case "Permute" | "Transpose":
                return self.transpose(
                    x, (0, *s["dims"]) if "dims" in s else s["axes"] or range(len(shape))[::-1]
                )
            case "ExpandDims" | "Squeeze":
                change = np.expand_dims if layer.kind == "ExpandDims" else np.squeeze
                return self.reshape(
                    x, change(np.broadcast_to(0, shape), tuple(np.ravel(s["axis"]))).shape
                )
            case "Resizing" | "RandomCrop" if shape[1:3] == (s["height"], s["width"]):
                return x
            case "Resizing" if not (s.get("antialias") or s.get("crop_to_aspect_ratio")):
                return self._resized(x, (s["height"], s["width"]), s["interpolation"])
            case "Concatenate":
                return self.concat(inputs, self._off_batch(x, s["axis"]))
            case "Stack":
                shape = np.expand_dims(np.broadcast_to(0, shape), s["axis"]).shape
                return self.concat([self.reshape(each, shape) for each in inputs], s["axis"])
            case "Split":
                cuts = s["indices_or_sections"]
                return self.split(
                    x,
                    cuts
                    if isinstance(cuts, int)
                    else np.diff([0, *cuts, shape[s["axis"]]]).tolist(),
                    s["axis"],
                )
            case "GetItem":
                return self.index(x, inputs[1] if isinstance(inputs[1], list) else inputs[1:])
            case "Take":
                return self.take(x, self.constant(inputs[1]), self._off_batch(x, s["axis"]))
            case "Repeat":
                return self.repeat(x, s["repeats"], self._off_batch(x, s["axis"]))
            case "RepeatVector":
                return self.repeat(self.reshape(x, (1, 1, -1)), s["n"], 1)
            case "Tile":
                for axis, times in enumerate(reversed(s["repeats"]), 1):
                    x = self.repeat(x, times, -axis, tile=True)
                return x
            case "Pad":
                return self.pad(x, s["pad_width"], float(np.sum(inputs[1:])), s["mode"])
            case "ZeroPadding1D" | "ZeroPadding2D":
                return self.pad(x, [0, 0, *np.ravel(s["padding"]), 0, 0])
            case "Cropping1D" | "Cropping2D":
                return self.pad(x, [0, 0, *-np.ravel(s["cropping"]), 0, 0])
        raise ValueError(f"{layer.entry['class_name']} that changes a map's size")

    def _resized(self, x: Tensor, size: Any, interpolation: str) -> Tensor:
        if interpolation not in ("nearest", "bilinear"):
            raise ValueError(f"with interpolation={interpolation}")
        return self.resize(x, size, "half_pixel", nearest=interpolation == "nearest")

    def _sliding(self, layer: KerasLayer, x: Tensor) -> Tensor:
        """A sequence is a map of one row."""
        if len(shape := self.shape(x)) == 4:
            return self._on_map(layer.kind, layer.settings, layer.weights, x)
        pairs = ("kernel_size", "pool_size", "strides", "dilation_rate", "size")
        s = {k: [1, *np.ravel(v)] if k in pairs and v else v for k, v in layer.settings.items()}
        weights = [w[None] if w.ndim > 1 else w for w in layer.weights]
        y = self._on_map(layer.kind, s, weights, self.reshape(x, (1, *shape)))
        return self.reshape(y, self.shape(y)[1:])

    def _on_map(self, kind: str, s: vocabulary.Settings, w: list[Floats], x: Tensor) -> Tensor:
        sides, same = np.array(self.map_shape(x)[:2]), s.get("padding") == "same"
        if "size" in s:
            return self._resized(x, (sides * s["size"]).tolist(), s.get("interpolation", "nearest"))
        if "pool_size" in s:
            pool = ops.MaxPool if kind.startswith("Max") else ops.AveragePool
            return self.on_map(
                x, pool(window=self.window(x, s["pool_size"], s["strides"] or s["pool_size"], same))
            )
        (kernel, *rest), window = (
            w,
            self.window(x, s["kernel_size"], s["strides"], same, s.get("dilation_rate", 1)),
        )
        if kind.endswith("Transpose"):
            if window.dilated or s.get("output_padding") is not None:
                raise ValueError("with dilation or output_padding")
            spare = np.subtract(window.size, window.stride).clip(0)
            crop, size = spare // 2 * same, sides * window.stride + spare * (not same)
            return self.transposed_conv(
                x,
                kernel.swapaxes(2, 3),
                rest[0] if rest else None,
                window.stride,
                crop.tolist(),
                size.tolist(),
            )
        if s["padding"] == "causal":
            window = window.model_copy(update={"padding": (0, 0, window.span[1] - 1, 0)})
        if not kind.startswith("Conv"):
            kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
        if kind.startswith("Separable"):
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
