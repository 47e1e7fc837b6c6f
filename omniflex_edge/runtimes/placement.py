"""Which nodes of an ONNX model run on CUDA, and which onnxruntime leaves on the CPU."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.runtimes.shapes import Shapes
from omniflex_edge.support.documents import Record

# What converters compute shapes with. onnxruntime keeps such nodes on the CPU on purpose, as a
# kernel launch and two copies would cost more than they do.
_SHAPE_OPERATORS = frozenset(
    {"Shape", "Size", "Cast", "Identity", "ConstantOfShape", "Range", "If"}
    | {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze"}
    | {"Pad", "ScatterND", "Tile", "Transpose", "Unsqueeze"}
    | {"Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Sub"}
    | {"Pow", "Reciprocal", "Round", "Sqrt", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"}
    | {"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Where"}
)
_MOST_SHAPE_VALUES = 16
"""The padding of a tensor of rank 8."""


class Placement(Record):
    """How many nodes of each operator ran where."""

    cuda: dict[str, int]
    cpu_shapes: dict[str, int]
    """Those that work out shapes, from a few numbers."""
    cpu_arithmetic: dict[str, int]
    """All others on the CPU. A model that has any is not timed on CUDA."""


def find(path: Path, shapes: Shapes) -> Placement:
    """Run one batch on CUDA, and read onnxruntime's trace of it."""
    from omniflex_edge.runtimes.onnx import CUDA, OnnxSession

    with tempfile.TemporaryDirectory(prefix="omniflex-edge-") as folder:
        session = OnnxSession(path, "cuda", shapes=shapes, trace=Path(folder))
        # No tensor with a row for each of these images is small enough to pass for a shape.
        batch = session.fixed_batch or 2 * _MOST_SHAPE_VALUES
        session.prepare(np.zeros((batch, *session.input_shape), np.float32))()
        events = json.loads(session.end_trace().read_bytes(), strict=False)
    # A set, as a node in a loop has an event for every turn.
    nodes = {
        (node["op_name"], event["name"], node["provider"] == CUDA, _computes_a_shape(node))
        for event in events
        if "provider" in (node := event.get("args", {}))
    }
    counts: dict[str, Counter[str]] = {place: Counter() for place in Placement.model_fields}
    for operator, _, on_cuda, shape in sorted(nodes):
        counts["cuda" if on_cuda else "cpu_shapes" if shape else "cpu_arithmetic"][operator] += 1
    return Placement.model_validate(counts)


def _computes_a_shape(node: dict[str, Any]) -> bool:
    tensors = (*node["input_type_shape"], *node["output_type_shape"])
    sizes = (math.prod(shape) for tensor in tensors for shape in tensor.values())
    return node["op_name"] in _SHAPE_OPERATORS and max(sizes, default=0) <= _MOST_SHAPE_VALUES
