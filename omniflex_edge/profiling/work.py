"""Counting the work in a file: the MACs that it really executes, and the constants it holds."""

import importlib.util
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from omniflex_edge.runtimes.shapes import Shapes
from omniflex_edge.support.errors import InputError


class Work(NamedTuple):
    """For one image. None means unknown."""

    macs: int | None = None
    parameters: int | None = None


# The operand that holds the kernel, or the right-hand matrix.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul"}
# Products that have no formula here, and control flow, which may hide any.
_UNCOUNTED = re.compile("Conv|MatMul|Attention|LSTM|GRU|RNN|DFT|STFT|^(If|Loop|Scan|SequenceMap)$")


def of_tflite(path: Path, inputs: Shapes, batch: int) -> Work:
    """The count is for the shapes in the file, so it is unknown if `inputs` changes an image's."""
    if not importlib.util.find_spec("ai_edge_litert"):
        return Work()
    from omniflex_edge.tflite.read import load

    try:
        graph = load(path)
    except InputError:  # The budget reports it.
        return Work()
    stored = [tensor.shape for tensor in graph.inputs]
    stored_batch = stored[0][0] if len(stored[0]) > 1 else 1
    alike = [math.prod(shape) * batch for shape in stored] == [
        math.prod(shape) * stored_batch for shape in inputs.values()
    ]
    macs = graph.macs // stored_batch if alike and graph.macs is not None else None
    return Work(macs, graph.parameters)


def of_onnx(path: Path, inputs: Shapes, batch: int) -> Work:
    """`inputs` are the shapes of a batch of this size."""
    if not importlib.util.find_spec("onnx"):
        return Work()
    import onnx

    with path.open("rb") as stream:
        model = onnx.load(stream, format="protobuf", load_external_data=False)
    parameters = sum(
        math.prod(tensor.dims)
        for tensor in _constants(model.graph)
        if tensor.data_type != onnx.TensorProto.INT64
    )
    for item in model.graph.input:
        if item.name in inputs:
            kind = item.type.tensor_type.elem_type
            item.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, inputs[item.name]))
    # What the file declares may be for other inputs.
    del model.graph.value_info[:]
    for item in model.graph.output:
        item.ClearField("type")
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer} | {
            item.name: sizes
            for item in (*graph.input, *graph.value_info, *graph.output)
            if (sizes := tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim))
            and min(sizes) > 0
        }
        return Work(sum(_node_macs(node, shapes) for node in graph.node) // batch, parameters)
    except (KeyError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return Work(None, parameters)


def _constants(graph: Any) -> Iterator[Any]:
    """Initializers and the values of Constant nodes, in branches and loops too."""
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _constants(attribute.g)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                yield attribute.t


def _node_macs(node: Any, shapes: dict[str, tuple[int, ...]]) -> int:
    """Raises KeyError if the count cannot be known."""
    kind, inputs = node.op_type, node.input
    if node.domain not in ("", "ai.onnx"):
        raise KeyError(kind)
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if kind in _CONVOLUTIONS:
        depth = math.prod(shapes[inputs[_CONVOLUTIONS[kind]]][1:])
    elif kind in _PRODUCTS:
        depth = shapes[inputs[0]][-1]
    elif kind == "Gemm":
        depth = shapes[inputs[0]][0 if "transA" in attributes and attributes["transA"].i else 1]
    elif kind == "ConvTranspose":
        return math.prod(shapes[inputs[0]]) * math.prod(shapes[inputs[1]][1:])
    elif kind == "Einsum" and len(inputs) > 1:
        terms = attributes["equation"].s.decode().replace(" ", "").split("->")[0].split(",")
        if len(inputs) > 2 or "." in "".join(terms):
            raise KeyError(kind)
        sizes = zip("".join(terms), shapes[inputs[0]] + shapes[inputs[1]], strict=True)
        return math.prod(dict(sizes).values())
    elif _UNCOUNTED.search(kind):
        raise KeyError(kind)
    else:
        return 0
    return math.prod(shapes[node.output[0]]) * depth
