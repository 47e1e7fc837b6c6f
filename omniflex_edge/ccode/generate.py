"""Writing the C library. Only constants are generated; the kernels are pasted in as written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.ccode import model as arithmetic
from omniflex_edge.ccode import reference
from omniflex_edge.ccode.layout import LANES, PATHS, KernelPath, Layer, Layout
from omniflex_edge.ccode.library import Library, LibraryInfo
from omniflex_edge.ccode.model import Affine, Integers, QuantizedModel
from omniflex_edge.ccode.text import templates
from omniflex_edge.datasets.base import Pixels, Preprocessing
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import write_text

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


def write_library(
    quantized: QuantizedModel,
    folder: Path,
    *,
    name: str,
    class_names: Sequence[str],
    preprocessing: Preprocessing,
    golden: Pixels,
) -> None:
    """Write the library, its build fragments, a self-test on the `golden` images, and its data."""
    if not len(golden):
        raise InputError("the self-test needs at least one image")
    info = LibraryInfo(name=name, class_names=tuple(class_names), preprocessing=preprocessing)
    library = Library(quantized, info)
    files = sources(library)
    values = {"golden": golden, "expected": reference.logits(quantized, golden)}
    for template, file in {
        "library.cmake": f"{name}.cmake",
        "library.mk": f"{name}.mk",
        "selftest.c": f"selftest/{name}_selftest.c",
        "selftest.h": f"selftest/{name}_selftest.h",
    }.items():
        files[file] = _render(template, name, **values)
    for file, text in files.items():
        write_text(folder / file, text)
    library.save(folder)


def sources(library: Library) -> dict[str, str]:
    """The text of the library's source file and header, by file name."""
    model, info, spec = library.model, library.info, library.model.spec
    description = info.preprocessing.description
    values = {
        "spec": spec,
        "summary": f"An image classifier: {spec.model} with the stem {spec.stem_text}, "
        f"{spec.tokens} tokens and {spec.classes} classes.",
        "input_bytes": math.prod(spec.input_shape),
        "logit_scale": model.logit_scale,
        "class_names": info.class_names,
        "preprocessing": info.preprocessing,
        # A backslash, or its trigraph, at the end of a line could join "*" to "/" on the next.
        "description": "".join(
            c if c.isascii() and c.isprintable() and c not in "\\?" else " " for c in description
        ),
        "constants": _constants(model),
        "arrays": _common_arrays(model),
        "paths": [_path_data(model, Layout(spec, path)) for path in PATHS],
    }
    source, header = library.source_names
    return {
        source: _render("library.c", info.name, **values),
        header: _render("library.h", info.name, **values),
    }


def _render(template: str, name: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(name=name, NAME=name.upper(), **values)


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
