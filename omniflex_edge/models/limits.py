"""The limits on an architecture, and what to say of one that is outside them."""

import math
from typing import TYPE_CHECKING

from omniflex_edge.models import layers
from omniflex_edge.models.stem import pair

if TYPE_CHECKING:
    from omniflex_edge.models.spec import ModelSpec

WINDOWS = (3, 5, 7)

MAX_ATTENTION_TOKENS = 4096
MAX_GRAPH_TOKENS = 16384
MAX_SIDE = 512
MAX_INPUT_CHANNELS = 4
MAX_CLASSES = 4096
MAX_OBJECT_CLASSES = 256
"""C gives an object's class as a byte."""
MAX_CHANNELS = 2048
MAX_WIDTH = 256
"""Of the tokens that attention reads."""
MAX_HEADS = 16
MAX_DEPTH = 8
MAX_KERNEL = 16
MAX_STEM_LAYERS = 128
MAX_PATCH_SIZES = 6


def check(spec: "ModelSpec") -> None:
    """Raises `ValueError`, which pydantic reports."""
    _require("the picture's height", spec.input_shape[0], 1, MAX_SIDE)
    _require("the picture's width", spec.input_shape[1], 1, MAX_SIDE)
    _require("the number of colour channels", spec.input_shape[2], 1, MAX_INPUT_CHANNELS)
    if spec.cells:
        _require("the number of classes", spec.classes, 1, MAX_OBJECT_CLASSES)
        _require("the width of the cells", spec.cells.width, 1, MAX_WIDTH)
    else:
        _require("the number of classes", spec.classes, 2, MAX_CLASSES)
    _require("the number of heads", spec.heads, 1, MAX_HEADS)
    _check_variant(spec)
    least = 0 if spec.backbone else 1
    _require("the number of stem layers", len(spec.stem), least, MAX_STEM_LAYERS)
    _require("the dropout rate", spec.dropout, 0, 0.95)
    for layer in spec.stem:
        if layer.kind in ("conv", "dense"):
            _require(f"the width of {layer}", layer.channels, 1, MAX_CHANNELS)
        for size, step in zip(pair(layer.kernel), pair(layer.stride), strict=True):
            _require(f"the kernel of {layer}", size, 1, MAX_KERNEL)
            _require(f"the stride of {layer}", step, 1, MAX_KERNEL)
        if not isinstance(layer.pad, str):
            _require(f"the padding of {layer}", max(layer.pad), 0, MAX_KERNEL)
    _check_patch(spec)
    _check_tokens(spec)
    _check_keep(spec)


def _check_variant(spec: "ModelSpec") -> None:
    _require("the depth", spec.depth, 1, MAX_DEPTH)
    if spec.model == "plain" and not spec.cells:
        raise ValueError("the plain model is a detector, and needs a dataset with boxes")
    if spec.window not in WINDOWS:
        raise ValueError(f"the window must be 3, 5 or 7, but is {spec.window}")
    if spec.window != 3 and not spec.has_graph:
        raise ValueError(f"--window is for the graph branch, and {spec.model} has none")
    if spec.fusion != "sum" and spec.model != "hybrid":
        raise ValueError(f"--fusion joins the hybrid's two branches, and {spec.model} has one")


def _check_patch(spec: "ModelSpec") -> None:
    if not spec.patch:
        return
    _require("the number of patch sizes", len(spec.patch), 1, MAX_PATCH_SIZES)
    _require("a patch size", spec.patch[0], 1, MAX_KERNEL)
    if spec.backbone or spec.cells or spec.stem[0].kind != "conv":
        raise ValueError("--patch is for a classifier whose stem begins with a convolution")
    if spec.stem[0] != spec.stem[0].as_patch(max(spec.patch)) or spec.patch[-1] != max(spec.patch):
        raise ValueError("the stem must begin with the largest patch size")
    if spec.patch[1:] and (
        spec.normalized or any(x.batch_norm or x.kind == "dense" for x in spec.stem)
    ):
        raise ValueError("a stem with :bn or a dense layer suits only one patch size")


def _check_keep(spec: "ModelSpec") -> None:
    if spec.keep is None:
        if spec.keep_by != "contrast":
            raise ValueError("--keep-by needs --keep")
        return
    if not spec.has_attention or spec.cells or spec.depth > 1:
        raise ValueError("--keep is for a classifier with one layer of attention")
    _require("the number of tokens to keep", spec.keep, 1, min(spec.tokens, MAX_ATTENTION_TOKENS))
    if spec.keep_by == "grid":
        layers.grid(spec.keep, spec.feature_shape)


def _check_tokens(spec: "ModelSpec") -> None:
    limit = MAX_ATTENTION_TOKENS if spec.has_attention and not spec.keep else MAX_GRAPH_TOKENS
    if spec.tokens > limit:
        height, width, _ = spec.input_shape
        halvings = max(1, math.ceil(math.log(height * width / 256, 4)))
        stem = ",".join(["16x3s2"] * (halvings - 1) + ["32x3s2"])
        cure = "a later cut" if spec.backbone else f"strides, such as --stem {stem}"
        cure = "a larger --stride" if spec.cells else cure
        raise ValueError(
            f"a {height}x{width} picture through {spec.trunk_text} gives {spec.tokens:,} "
            f"tokens, and {spec.model} takes at most {limit:,}. Use {cure}, or smaller pictures"
        )
    if spec.has_attention and spec.width > MAX_WIDTH:
        raise ValueError(
            f"{spec.trunk_text} ends in {spec.width:,} channels, and attention takes at most "
            f"{MAX_WIDTH}. Use --width {MAX_WIDTH} or less, or --model omnivig"
        )


def _require(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{what} must be between {low} and {high:,}, but is {value:,}")
