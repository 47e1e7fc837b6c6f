"""The library's source file. Only constants are generated; the kernels are pasted in as written."""

from dataclasses import dataclass

import numpy as np

from omniflex_edge.ccode import model as arithmetic
from omniflex_edge.ccode.layout import LANES, PATHS, KernelPath, Layer, Layout
from omniflex_edge.ccode.model import Affine, Integers, QuantizedModel
from omniflex_edge.ccode.text import templates

_TEMPLATES = templates("omniflex_edge.ccode")


@dataclass(frozen=True)
class _Array:
    name: str
    type: str
    numbers: list[int]
    per_line: int


@dataclass(frozen=True)
class _PathData:
    name: KernelPath
    workspace_bytes: int
    constants: dict[str, int]
    layers: list[Layer]
    arrays: list[_Array]


def source(model: QuantizedModel, name: str, summary: str) -> str:
    """The text of `<name>.c`."""
    return _TEMPLATES.get_template("library.c.j2").render(
        name=name,
        NAME=name.upper(),
        summary=summary,
        constants=_constants(model),
        arrays=_common_arrays(model),
        paths=[_path_data(model, Layout(model.spec, path)) for path in PATHS],
    )


def workspace_bytes(model: QuantizedModel) -> dict[KernelPath, int]:
    return {path: Layout(model.spec, path).workspace_bytes for path in PATHS}


def _constants(model: QuantizedModel) -> dict[str, int]:
    spec = model.spec
    constants = {
        "HAS_GRAPH": int(spec.has_graph),
        "HAS_ATTENTION": int(spec.has_attention),
        "HAS_POSITION": int(spec.position),
        "IMAGE_ROWS": spec.input_shape[0],
        "IMAGE_COLUMNS": spec.input_shape[1],
        "IMAGE_CHANNELS": spec.input_shape[2],
        "LAYER_COUNT": len(spec.stem),
        "MAP_ROWS": spec.feature_shape[0],
        "MAP_COLUMNS": spec.feature_shape[1],
        "TOKEN_COUNT": spec.tokens,
        "TOKEN_CHANNELS": spec.width,
        "CLASS_COUNT": spec.classes,
        "AFFINE_SHIFT": arithmetic.AFFINE_SHIFT,
        "POSITION_SHIFT": arithmetic.POSITION_SHIFT,
        "GRAPH_SHIFT": arithmetic.graph_shift(spec),
        "HEAD_SHIFT": arithmetic.HEAD_SHIFT,
    }
    if spec.has_attention:
        constants |= {
            "HEAD_COUNT": spec.heads,
            "SCORE_SHIFT": int(model.arrays["score_shift"]),
            "OUTPUT_SHIFT": int(model.arrays["output_shift"]),
            "RESIDUAL_SHIFT": arithmetic.RESIDUAL_SHIFT,
            "NORM_EPSILON": int(model.arrays["epsilon"]),
            "NORM_BITS": arithmetic.NORM_BITS,
            "TOKEN_BITS": arithmetic.token_bits(spec),
        }
    return constants


def _common_arrays(model: QuantizedModel) -> list[_Array]:
    arrays = {
        "head_weights": model.arrays["head_weights"].T,
        "head_bias": model.arrays["head_bias"],
    }
    if model.spec.has_attention:
        output = model.affine("output")
        arrays |= {
            "exp_table": arithmetic.EXP_TABLE,
            "head_sharpness": model.arrays["sharpness"],
            "output_scales": np.stack([output.multiplier, output.bias, model.arrays["skip"]], 1),
        }
    return _declare(arrays)


def _path_data(model: QuantizedModel, layout: Layout) -> _PathData:
    spec, arrays = model.spec, {}

    def scales(layer: Affine, groups: int = 1) -> Integers:
        half = 2 ** (arithmetic.AFFINE_SHIFT - 1) if layout.path == "helium" else 0
        pairs = np.stack([layer.multiplier, layer.bias - half], axis=1)
        return layout.pad(pairs.reshape(groups, -1, 2), 1)

    def padded_inputs(weights: Integers, groups: int) -> Integers:
        rows = weights.shape[1]
        return layout.pad(weights.reshape(groups, -1, rows), 1).reshape(-1, rows)

    for index, conv in enumerate(spec.stem):
        layer = model.affine(f"stem{index}")
        weights = padded_inputs(layer.weights, conv.kernel**2) if index else layer.weights
        arrays[f"stem{index}_weights"] = layout.pack(weights)
        arrays[f"stem{index}_scales"] = scales(layer)
    if spec.position:
        position = np.pad(
            layout.pad(model.arrays["position"], 1), ((0, -spec.tokens % LANES), (0, 0))
        )
        arrays["position_bias"] = position.reshape(-1, LANES, layout.pitch).transpose(0, 2, 1)
    if spec.has_attention:
        query, output = model.affine("query"), model.affine("output")
        heads = np.split(padded_inputs(query.weights, 1), spec.heads, axis=1)
        arrays["query_weights"] = np.concatenate([layout.pack(head) for head in heads])
        arrays["query_scales"] = scales(query, spec.heads)
        arrays["output_weights"] = layout.pack(padded_inputs(output.weights, spec.heads), wide=True)
    return _PathData(
        layout.path, layout.workspace_bytes, layout.constants, layout.layers, _declare(arrays)
    )


def _declare(arrays: dict[str, Integers]) -> list[_Array]:
    return [
        _Array(name, f"{array.dtype.name}_t", array.ravel().tolist(), 4 + 16 // array.itemsize)
        for name, array in arrays.items()
    ]
