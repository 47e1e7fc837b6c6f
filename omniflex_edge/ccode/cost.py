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

from omniflex_edge.ccode.layout import LANES, Layout
from omniflex_edge.ccode.model import pooled_features
from omniflex_edge.errors import InputError
from omniflex_edge.spec import ModelSpec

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
    code = sum(fitted["code"][name] * n for name, n in parts(spec).items())
    stack = sum(fitted["stack"][name] * n for name, n in parts(spec).items())
    return Estimate(
        instructions=round(instructions),
        ram_bytes=math.prod(spec.input_shape) + layout.workspace_bytes + math.ceil(stack),
        flash_bytes=constant_bytes(layout) + math.ceil(code),
    )


def loops(layout: Layout) -> dict[str, int]:
    """How often each of the library's loops turns."""
    spec, pitch = layout.spec, layout.pitch
    first, *later = [(-(-each.rows * each.columns // LANES), each) for each in layout.layers]
    pixel_groups, pixels = first
    edge = min(pixels.kernel // 2 / pixels.stride, pixels.rows, pixels.columns)
    groups = -(-spec.tokens // LANES)
    passes = groups * spec.heads * spec.has_attention
    return {
        "image": 1,
        "pixel_groups": pixel_groups,
        "pixels": pixel_groups * pixels.depth,
        "edge_pixels": round(edge * (pixels.rows + pixels.columns) * pixels.depth),
        "feature_groups": sum(n for n, _ in later),
        "feature_rows": sum(n * layer.kernel for n, layer in later),
        "features": sum(n * layer.depth for n, layer in later),
        "stem_outputs": sum(n * layer.pitch for n, layer in (first, *later)),
        "stem_products": sum(
            n * layer.pitch * layout.padded(layer.depth) for n, layer in (first, *later)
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


def parts(spec: ModelSpec) -> dict[str, int]:
    """What decides which code is compiled."""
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


@cache
def _fitted(core: str) -> dict[str, Any]:
    builds = json.loads(FITTED.read_text())["builds"]
    for build in builds:
        if core in build["cores"]:
            return build
    known = ", ".join(name for build in builds for name in build["cores"])
    raise InputError(f"{core!r} is not one of {known}")
