"""What the C library will cost, from a model's shape alone: no weights, compiler or emulator.

The workspace and the constants are counted exactly. Instructions are a weighted sum of how often
each loop runs, and code and stack are upper bounds. `benchmarks/fit_c_cost.py` fits all three to
the default compiler's output, and writes `cost.json`.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from omniflex_edge.ccode.layout import LANES, Layer, Layout
from omniflex_edge.ccode.model import pooled_features
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError

FITTED = Path(__file__).with_name("cost.json")


@dataclass(frozen=True)
class Estimate:
    """RAM includes the image. Neither size is meant to fall below what emulation would measure."""

    instructions: int
    ram_bytes: int
    flash_bytes: int


def estimate(spec: ModelSpec, core: str) -> Estimate:
    """The cost of one image on a core such as `cortex-m4`."""
    fitted = _fitted(core)
    layout = Layout(spec, fitted["path"])
    instructions = sum(fitted["instructions"][name] * n for name, n in loops(layout).items())
    code = sum(fitted["code"][name] * n for name, n in parts(layout).items())
    stack = sum(fitted["stack"][name] * n for name, n in parts(layout).items())
    return Estimate(
        instructions=round(instructions),
        ram_bytes=math.prod(spec.input_shape) + layout.workspace_bytes + math.ceil(stack),
        flash_bytes=constant_bytes(layout) + math.ceil(code),
    )


def loops(layout: Layout) -> dict[str, int]:
    """How often each of the library's loops turns."""
    spec, pitch = layout.spec, layout.pitch
    first, *later = stem = _stem_groups(layout)
    pixel_groups, pixels = first
    edges = pixels.rows * pixels.columns - _clear(spec, 0) * _clear(spec, 1)
    groups = -(-spec.tokens // LANES)
    passes = groups * spec.heads * spec.has_attention
    return {
        "pixel_groups": pixel_groups,
        "pixel_rows": pixel_groups * pixels.kernel,
        "pixels": pixel_groups * pixels.depth,
        "edge_rows": edges * pixels.kernel,
        "edge_pixels": edges * pixels.depth,
        "feature_groups": sum(n for n, _ in later),
        "feature_rows": sum(n * layer.kernel for n, layer in later),
        "features": sum(n * layer.depth for n, layer in later),
        "stem_outputs": sum(n * layer.pitch for n, layer in stem),
        "stem_products": sum(n * layer.pitch * layout.walked(layer.depth) for n, layer in stem),
        "unblended_products": sum(
            n * layer.pitch * layer.depth for n, layer in stem if not layout.blends(layer.depth)
        ),
        "positions": groups * pitch * spec.position,
        "pooled_rows": spec.feature_shape[0] * pitch * spec.has_graph,
        "pooled": spec.tokens * pitch * spec.has_graph,
        "passes": passes,
        "pass_channels": passes * pitch,
        "projections": passes * pitch**2,
        "scores": passes * layout.token_slots,
        "score_products": passes * layout.token_slots * pitch,
        "tokens": spec.tokens * spec.has_attention,
        "token_channels": spec.tokens * pitch * spec.has_attention,
        "classes": spec.classes,
        "head_products": spec.classes * pooled_features(spec),
    }


def parts(layout: Layout) -> dict[str, int]:
    """What decides which code is compiled."""
    spec = layout.spec
    return {
        "always": 1,
        "graph": spec.has_graph,
        "attention": spec.has_attention,
        "position": spec.position,
        "several_layers": len(spec.stem) > 1,
        "layers": len(spec.stem),
    }


def constant_bytes(layout: Layout) -> int:
    """The weights and scales, as the library stores them."""
    spec, pitch = layout.spec, layout.pitch
    total = sum((layout.padded(layer.depth) + 8) * layer.pitch for layer in layout.layers)
    total += 2 * pitch * -(-spec.tokens // LANES) * LANES * spec.position
    total += (2 * pooled_features(spec) + 4) * spec.classes
    if spec.has_attention:
        total += spec.heads * ((2 * pitch + 8) * pitch + 4) + 12 * spec.width + 256
    return total


def _stem_groups(layout: Layout) -> list[tuple[int, Layer]]:
    """Each convolution's groups of four positions. Last rows that a stride skips are never made."""
    found, rows = [], layout.layers[-1].rows
    for layer in reversed(layout.layers):
        rows = min(rows, layer.rows)
        found.append((-(-rows * layer.columns // LANES), layer))
        rows = (rows - 1) * layer.stride - layer.pad_top + layer.kernel
    return found[::-1]


def _clear(spec: ModelSpec, axis: int) -> int:
    """How many of the first convolution's steps along an axis touch no padding."""
    conv, side = spec.stem[0], spec.input_shape[axis]
    before = conv.padding(side)[0]
    return max((side + before - conv.kernel) // conv.stride + 1 + before // -conv.stride, 0)


@cache
def _fitted(core: str) -> dict[str, Any]:
    builds = json.loads(FITTED.read_text())["builds"]
    for build in builds:
        if core in build["cores"]:
            return build
    known = ", ".join(name for build in builds for name in build["cores"])
    raise InputError(f"{core!r} is not one of {known}")
