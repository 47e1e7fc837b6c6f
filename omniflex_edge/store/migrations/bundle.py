"""Bundles of versions 1 and 2, which knew only classifiers and kept an import as a backbone."""

import re
from typing import Any

import numpy as np

from omniflex_edge.graph import IMAGE, Graph, Quantization
from omniflex_edge.importers import pixels
from omniflex_edge.store.migrations.library import library_info


def manifest(fields: dict[str, Any]) -> dict[str, Any]:
    fields = library_info(fields) | {"sample_pictures": True}
    for artifact in fields["artifacts"].values():
        artifact |= {"inputs": [artifact["input"]], "outputs": [artifact["output"]]}
    if (spec := fields["spec"])["model"] != "imported":
        return fields
    nodes, tflite = spec["backbone"]["nodes"], fields["artifacts"].get("tflite", {})
    is_int8 = tflite.get("verification", {}).get("reference") == "litert"
    pixel_range: Any = 0, 1
    if is_int8:
        end = tflite["input"]
        held = Quantization(
            end["scale"] or 0, (end["zero_point"] or 0) - 128 * (end["dtype"] == "uint8")
        )
        pixel_range = next((each for each in pixels.USUAL if pixels.is_plain(held, each)), None)
    elif nodes[0]["name"] == "pixel_range":
        (gain,), (black,) = nodes[0]["op"]["gain"], nodes[0]["op"]["offset"]
        pixel_range = black, black + gain
    origin = spec | {
        "file": spec["backbone"]["name"],
        "sha256": "".join(re.findall(r"SHA-256 (\w+)\)$", spec["backbone"]["origin"])),
        "format": "tflite" if is_int8 else "keras",
        "pixel_range": pixel_range,
        "range_is_guess": pixel_range == (0, 1) and not is_int8,
        "graph": {
            "inputs": {IMAGE: spec["input_shape"]},
            "nodes": nodes,
            "outputs": [nodes[-1]["name"]],
        },
    }
    return fields | {"spec": origin}


def network(graph: Graph, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An int8 import's weights were stored as floats, beside the scales that round them back."""
    held = {name[5:]: array for name, array in arrays.items() if name.startswith("grid/")}
    found = {
        name: array
        for name, array in arrays.items()
        if not name.startswith(("grid/", "kernel_scales/"))
    }
    for node in graph.nodes:
        if (scales := arrays.get(f"kernel_scales/{node.name}")) is not None:
            kernel, bias = node.key("kernel"), node.key("bias")
            step = (
                scales.reshape(arrays[kernel].shape[2:]) if node.op.kind == "depthwise" else scales
            )
            for key, scale, dtype in (
                (kernel, step, np.int8),
                (bias, scales * held[node.inputs[0]][0], np.int64),
            ):
                found |= {key: np.round(arrays[key] / scale).astype(dtype), f"scale/{key}": scale}
    return found | {f"value/{name}": array for name, array in held.items()}
