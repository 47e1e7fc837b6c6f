"""Version 1 of `data/quantized.npz`, which held plain convolutions and one of the paper's heads.

Its arithmetic is part of today's, so the logits stay the same.
"""

from typing import Any

import numpy as np

from omniflex_edge.ccode.arithmetic import ZERO, Affine, Numbers
from omniflex_edge.ccode.integer import IntegerGraph, IntegerNode, Part, pooling_shift
from omniflex_edge.ccode.lower import integer_graph
from omniflex_edge.graph import IMAGE, ops
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import pair

_ATTENTION = ("sharpness", "skip", "score_shift", "output_shift", "epsilon")


def from_version_1(spec: ModelSpec, arrays: Numbers) -> tuple[IntegerGraph, dict[str, Numbers]]:
    nodes: list[IntegerNode] = []
    numbers: dict[str, Numbers] = {}

    def add(name: str, own: Numbers, **settings: Any) -> str:
        nodes.append(IntegerNode(name=name, **settings))
        numbers[name] = own
        return name

    x, shape = IMAGE, spec.input_shape
    for index, layer in enumerate(spec.stem):
        name, window = (
            f"stem{index}",
            ops.Window.same(shape, pair(layer.kernel), pair(layer.stride)),
        )
        own = Affine.of(arrays, f"{name}_").named()
        if any(window.padding):
            own["fill"] = np.full(shape[2], ZERO, np.int8)
        shape = window.output_shape(shape, layer.channels)
        if position := spec.position and index == len(spec.stem) - 1:
            own["position"] = arrays["position"].reshape(shape)
        x = add(
            name, own, kind="conv", inputs=(x,), channels=shape[2], window=window, position=position
        )
    if spec.has_graph:
        shift = pooling_shift(spec.tokens)
        add("sums", {}, kind="contrast", inputs=(x,), channels=2 * spec.width, shift=shift)
    if spec.has_attention:
        own = {part: arrays[part] for part in _ATTENTION}
        for prefix in ("query_", "output_"):
            own |= Affine.of(arrays, prefix).named(prefix)
        add("attention", own, kind="attention", inputs=(x,), channels=spec.width, heads=spec.heads)
    parts = [Part(node.name, 0, node.channels) for node in nodes[len(spec.stem) :]]
    head = {"weights": arrays["head_weights"], "bias": arrays["head_bias"]}
    add("head", head, kind="head", parts=parts, channels=spec.classes)
    return integer_graph(spec.input_shape, nodes), numbers
