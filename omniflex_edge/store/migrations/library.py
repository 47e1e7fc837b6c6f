"""`c/data/` of versions 1 and 2. Today's arithmetic holds theirs, so no logit changes."""

import json
from typing import Any

import numpy as np

from omniflex_edge.backends.c.arithmetic import ZERO, Affine
from omniflex_edge.backends.c.ops.sum import pooling_shift
from omniflex_edge.graph import IMAGE, PIXELS, Window
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import pair

Arrays = dict[str, np.ndarray]
_ATTENTION = ("sharpness", "skip", "score_shift", "output_shift", "epsilon")


def library_info(fields: dict[str, Any]) -> dict[str, Any]:
    task = {key: fields[key] for key in ("class_names", "preprocessing", "doubt") if key in fields}
    return fields | {"task": task | {"kind": "classify"}, "summary": "A classifier."}


def program(arrays: Arrays, version: int) -> Arrays:
    if version >= 3:
        return arrays
    spec = json.loads(arrays["spec"].tobytes())
    if version == 1:
        graph, numbers = _from_version_1(ModelSpec.model_validate(spec), arrays)
    else:
        graph, numbers = json.loads(arrays["graph"].tobytes()), arrays
    graph |= {"inputs": {IMAGE: spec["input_shape"]}, "outputs": [graph["nodes"][-1]["name"]]}
    return numbers | {
        "graph": np.frombuffer(json.dumps(graph).encode(), np.uint8),
        "inputs": np.array([[PIXELS.scale, PIXELS.zero_point]]),
        "outputs": np.array([[float(arrays["logit_scale"]), 0]]),
    }


def _from_version_1(spec: ModelSpec, arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """It held plain convolutions and one of the paper's heads."""
    nodes, numbers = list[dict[str, Any]](), Arrays()

    def add(name: str, own: Arrays, **settings: Any) -> str:
        nodes.append({"name": name, **settings})
        numbers.update({f"{name}/{part}": array for part, array in own.items()})
        return name

    x, shape = IMAGE, tuple(spec.input_shape)
    for index, layer in enumerate(spec.stem):
        name, window = f"stem{index}", Window.same(shape, pair(layer.kernel), pair(layer.stride))
        own = Affine.of(arrays, f"{name}_").named()
        if any(window.padding):
            own["fill"] = np.full(shape[2], ZERO, np.int8)
        shape = window.output_shape(shape, layer.channels)
        if position := spec.position and index == len(spec.stem) - 1:
            own["position"] = arrays["position"].reshape(shape)
        x = add(
            name,
            own,
            kind="conv",
            inputs=(x,),
            channels=shape[2],
            window=window.model_dump(),
            position=position,
        )
    if spec.has_graph:
        shift = pooling_shift(spec.tokens)
        add("sums", {}, kind="contrast", inputs=(x,), channels=2 * spec.width, shift=shift)
    if spec.has_attention:
        own = {part: arrays[part] for part in _ATTENTION}
        for prefix in ("query_", "output_"):
            own |= Affine.of(arrays, prefix).named(prefix)
        add("attention", own, kind="attention", inputs=(x,), channels=spec.width, heads=spec.heads)
    parts = [(node["name"], 0, node["channels"]) for node in nodes[len(spec.stem) :]]
    head = {"weights": arrays["head_weights"], "bias": arrays["head_bias"]}
    add("head", head, kind="head", parts=parts, channels=spec.classes)
    return {"nodes": nodes}, numbers
