"""ONNX's operators that have weights or windows. Their channels come before their positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from omniflex_edge.graph import Weight, Window, ops
from omniflex_edge.graph.ops.resize import Alignment, coordinates
from omniflex_edge.graph.quantization import moved
from omniflex_edge.importers.translation import Tensor, Translation, check_size

Settings = dict[str, Any]
_ALIGNMENTS: dict[str, Alignment] = {
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",
    "tf_half_pixel_for_nn": "half_pixel",
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": lambda at: np.floor(at + 1e-6),
    "ceil": lambda at: np.ceil(at - 1e-6),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - 1e-6),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + 1e-6),
}


def _on_map(t: Translation, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """A sequence is a map of one row."""
    if (rank := len(t.shape(x))) not in (3, 4):
        raise ValueError(f"in {rank - 2} dimensions")
    shape = t.shape(x := t.move_axis(x, 1, -1))
    y = layer(x if rank == 4 else t.reshape(x, (shape[0], 1, *shape[1:])))
    return t.move_axis(y if rank == 4 else t.reshape(y, (1, *t.shape(y)[2:])), -1, 1)


def _pair(values: Any, missing: int = 1) -> list[int]:
    return [missing, missing, *(values or ())][-2:]


def _pads(s: Settings) -> np.ndarray:
    """(axis, side)."""
    return np.array([_pair(side, 0) for side in np.reshape(s.get("pads", ()), (2, -1)).tolist()]).T


def _window(t: Translation, x: Tensor, s: Settings, size: Any) -> Window:
    style = s.get("auto_pad", "NOTSET")
    window = t.window(
        x, _pair(size), _pair(s.get("strides")), style.startswith("SAME"), _pair(s.get("dilations"))
    )
    padding = _pads(s) if style in ("NOTSET", "") else np.reshape(window.padding, (2, 2))
    return Window(
        **dict(window)
        | {"padding": padding[:, :: -1 if style == "SAME_LOWER" else 1].ravel().tolist()}
    )


def _weight(x: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Weight:
    if isinstance(x, str):
        raise ValueError("whose weights are computed")
    return moved(x, move)


def _planar(kernel: np.ndarray) -> np.ndarray:
    return kernel if kernel.ndim == 4 else kernel[:, :, None]


def conv(
    t: Translation, s: Settings, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    def layer(x: Tensor) -> Tensor:
        kernel = _weight(weights, lambda array: _planar(array).transpose(2, 3, 1, 0))
        return t.conv(
            x,
            kernel,
            None if bias is None else _weight(bias, np.ravel),
            _window(t, x, s, kernel.shape[:2]),
        )

    return _on_map(t, x, layer)


def conv_transpose(
    t: Translation, s: Settings, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    if max(s.get("dilations", [1])) > 1:
        raise ValueError("with dilation")

    def by_output(array: np.ndarray) -> np.ndarray:
        grouped = np.hstack(np.split(_planar(array), s.get("group", 1)))
        return grouped.transpose(2, 3, 0, 1)

    def layer(x: Tensor) -> Tensor:
        kernel, stride, sides = (
            _weight(weights, by_output),
            np.array(_pair(s.get("strides"))),
            np.array(t.map_shape(x)[:2]),
        )
        whole = (sides - 1) * stride + kernel.shape[:2] + _pair(s.get("output_padding"), 0)
        crop, size, style = _pads(s)[:, 0], whole - _pads(s).sum(1), s.get("auto_pad", "")
        if "output_shape" in s or style.startswith("SAME"):
            size = np.array(_pair(s["output_shape"])) if "output_shape" in s else sides * stride
            crop = (whole - size + (style != "SAME_UPPER")).clip(0) // 2
        offsets = None if bias is None else _weight(bias, np.ravel)
        return t.transposed_conv(x, kernel, offsets, stride.tolist(), crop.tolist(), size.tolist())

    return _on_map(t, x, layer)


def gemm(t: Translation, s: Settings, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = (
        t.transpose(x, (1, 0)) if s.get(f"trans{side}") else x for x, side in ((a, "A"), (b, "B"))
    )
    is_plain = s.get("alpha", 1) == s.get("beta", 1) == 1 and not isinstance(b, str)
    if is_plain and c is not None and not isinstance(c, str) and c.shape == t.shape(b)[1:]:
        return t.dense(a, _weight(b, np.asarray), c)
    y = t.affine(t.matmul(a, b), s.get("alpha", 1))
    return (
        y
        if c is None
        else t.combine(ops.Add(), y, t.combine(ops.Multiply(), c, np.array(s.get("beta", 1))))
    )


def pool(t: Translation, s: Settings, x: Tensor) -> Tensor:
    def layer(x: Tensor) -> Tensor:
        window, sides = _window(t, x, s, s["kernel_shape"]), np.array(t.map_shape(x)[:2])
        padding, extra = np.reshape(window.padding, (2, 2)), np.zeros((2, 2), int)
        if s.get("ceil_mode"):
            # One more window, if that begins before the padding after the map.
            spare = sides + padding.sum(1) - window.span
            begins = (spare // window.stride + 1) * window.stride < sides + padding[:, 0]
            extra[:, 1] = -spare % window.stride * begins
        if s.get("count_include_pad"):
            x, padding = t.pad(x, [0, 0, *padding.ravel(), 0, 0]), 0 * padding
        window = Window(**dict(window) | {"padding": (padding + extra).ravel().tolist()})
        return t.on_map(
            x, (ops.MaxPool if s["kind"] == "MaxPool" else ops.AveragePool)(window=window)
        )

    return _on_map(t, x, layer)


def global_pool(t: Translation, s: Settings, x: Tensor) -> Tensor:
    return t.reduce(
        x, "max" if "Max" in s["kind"] else "mean", list(range(2, len(t.shape(x)))), keep=True
    )


def batch_norm(t: Translation, s: Settings, x: Tensor, *weights: Tensor) -> Tensor:
    if s.get("training_mode"):
        raise ValueError("in training mode")
    named = dict(zip(("gamma", "beta", "mean", "variance"), map(t.constant, weights), strict=True))
    return t.along(x, 1, ops.BatchNorm(epsilon=s.get("epsilon", 1e-5)), **named)


def layer_norm(
    t: Translation, s: Settings, x: Tensor, gamma: Tensor, beta: Tensor | None = None
) -> Tensor:
    shape = t.shape(x)
    gains, rows = t.constant(gamma).ravel(), t.reshape(x, (*shape[: s.get("axis", -1)], -1))
    offsets = 0 * gains if beta is None else t.constant(beta).ravel()
    return t.reshape(
        t.add(ops.LayerNorm(epsilon=s.get("epsilon", 1e-5)), rows, gamma=gains, beta=offsets), shape
    )


def resize(t: Translation, s: Settings, x: Tensor, *given: Tensor | None) -> Tensor:
    """Its last input is the scales or the sizes, wherever the opset puts them."""
    shape, is_old = np.array(t.shape(x)), s["opset"] < 11
    *_, last = [
        s.get("scales"),
        *(t.constant(each) for each in given if each is not None and np.prod(t.shape(each))),
    ]
    size, axes = shape.copy(), s.get("axes", slice(None))
    size[axes] = (
        last
        if np.asarray(last).dtype.kind == "i"
        else np.floor(shape[axes] * np.asarray(last, np.float32))
    )
    size[0] = shape[0]
    check_size(size.tolist())
    style = "asymmetric" if is_old else s.get("coordinate_transformation_mode", "half_pixel")
    mode = s.get("mode", "nearest")
    for name, known in (("antialias", 0), ("keep_aspect_ratio_policy", "stretch")):
        if s.get(name, known) != known:
            raise ValueError(f"with {name}")
    if style not in _ALIGNMENTS or mode not in ("nearest", "linear", "bilinear"):
        raise ValueError(f"with {style if style not in _ALIGNMENTS else mode}")
    if mode == "nearest":
        rounding = _ROUNDINGS["floor" if is_old else s.get("nearest_mode", "round_prefer_floor")]
        for axis in np.flatnonzero(size != shape).tolist():
            at = coordinates(shape[axis], size[axis], _ALIGNMENTS[style]) + 0.5 * style.startswith(
                "tf_"
            )
            x = t.take(x, rounding(at).clip(0, shape[axis] - 1), axis)
        return x
    if size[1] != shape[1] and size[3:] == shape[3:]:  # Its channels are last.
        return t.resize(x, size[1:3].tolist(), _ALIGNMENTS[style])
    return _on_map(t, x, lambda x: t.resize(x, _pair(size[2:].tolist()), _ALIGNMENTS[style]))


def depth_to_space(t: Translation, s: Settings, x: Tensor) -> Tensor:
    block = s["blocksize"]
    groups = t.shape(x)[1] // block**2 if s.get("mode") == "CRD" else 1
    return _on_map(t, x, lambda x: t.depth_to_space(x, (block, block), groups))


def space_to_depth(t: Translation, s: Settings, x: Tensor) -> Tensor:
    return _on_map(t, x, lambda x: t.space_to_depth(x, s["blocksize"]))


LAYERS: dict[str, Callable[..., Tensor]] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gemm": gemm,
    "MaxPool": pool,
    "AveragePool": pool,
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
    "BatchNormalization": batch_norm,
    "LayerNormalization": layer_norm,
    "Resize": resize,
    "Upsample": resize,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
}
