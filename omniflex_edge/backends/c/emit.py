"""The library's source file. Only constants are generated; the kernels are pasted in as written."""

from omniflex_edge.backends.c import arithmetic
from omniflex_edge.backends.c.constants import Constants
from omniflex_edge.backends.c.layout import RING_SHIFT, Layout, Optimize
from omniflex_edge.backends.c.ops import KINDS, STEPS
from omniflex_edge.backends.c.ops.product import Product
from omniflex_edge.backends.c.paths import PATHS
from omniflex_edge.backends.c.program import Program
from omniflex_edge.backends.c.text import templates

_KERNELS = templates("omniflex_edge.backends.c", "kernels")
_NUMBERED_STAGES = (
    "stem", "graph", "queries", "scores", "softmax", "context", "output", "norm", "head",
    "pointwise", "depthwise", "add", "pool", "dense",
)  # fmt: skip
"""Firmware may rely on their numbers. Other steps' stages follow them."""


def layouts(program: Program, optimize: Optimize = "balanced") -> dict[str, Layout]:
    """By the name of the kernel path."""
    return {
        name: Layout(program.graph, path, program.numbers, optimize) for name, path in PATHS.items()
    }


def source(
    program: Program,
    paths: dict[str, Layout],
    name: str,
    summary: str,
    function: str,
    reserved: int = 0,
) -> str:
    """The text of `<name>.c`. `function` is the public one, which calls `forward`.

    It keeps the last `reserved` bytes of the header's workspace for itself.
    """
    graph, steps = program.graph, [step for layout in paths.values() for step in layout.steps]
    used = {type(step) for step in steps} | {type(step.node) for step in steps}
    constants = {
        "INPUT_COUNT": len(graph.inputs),
        "OUTPUT_COUNT": len(graph.outputs),
        "INPUT_OFFSET": 128 * (graph.input_type == "uint8"),
        "LONG_MULTIPLIERS": int(graph.long_multipliers),
        "HAS_SHIFTS": int(any(node.shift for node in graph.nodes if isinstance(node, Product))),
        "HAS_DILATION": int(graph.has_dilation),
        "FOR_SPEED": int(any(layout.for_speed for layout in paths.values())),
        "AFFINE_SHIFT": arithmetic.AFFINE_SHIFT,
        "POSITION_SHIFT": arithmetic.POSITION_SHIFT,
        "RING_SHIFT": RING_SHIFT,
    }
    return _KERNELS.get_template("library.c.j2").render(
        name=name,
        NAME=name.upper(),
        summary=summary,
        constants=constants,
        output_type=graph.output_type,
        paths=[Constants(layout, program.numbers) for layout in paths.values()],
        files=dict.fromkeys(file for kind in KINDS + STEPS if kind in used for file in kind.FILES),
        kernels=[kernel for kernel in STEPS if kernel in used],
        stages=dict.fromkeys([*_NUMBERED_STAGES, *(kernel.STAGE for kernel in STEPS)]),
        function=function,
        reserved=reserved,
    )
