"""Counting the work in a file: the MACs that it really executes, and the constants it holds."""

import importlib.util
import math
from pathlib import Path
from typing import Any, NamedTuple


class Work(NamedTuple):
    """For one image. None means unknown."""

    macs: int | None = None
    parameters: int | None = None


# The operand that holds the kernel, or the right-hand matrix.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul"}
_UNCOUNTED = {"Attention", "DeformConv", "GRU", "If", "LSTM", "Loop", "RNN", "Scan"}


def of_tflite(path: Path) -> Work:
    if not importlib.util.find_spec("ai_edge_litert"):
        return Work()
    from omniflex_edge.tflite.read import load

    graph = load(path)
    batch = graph.inputs[0].shape[0] if len(graph.inputs[0].shape) > 1 else 1
    hidden = graph.subgraphs > 1 or any(op.name.startswith("CUSTOM") for op in graph.operators)
    return Work(None if hidden else graph.macs // max(batch, 1), graph.parameters)


def of_onnx(path: Path) -> Work:
    if not importlib.util.find_spec("onnx"):
        return Work()
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    constants = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    parameters = sum(
        math.prod(tensor.dims)
        for tensor in model.graph.initializer
        if tensor.data_type != onnx.TensorProto.INT64
    )
    batches = [
        dim
        for item in model.graph.input
        if item.name not in constants
        for dim in item.type.tensor_type.shape.dim[:1]
    ]
    for dim in batches:
        dim.dim_value = dim.dim_value or 1
    del model.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = constants | {
        item.name: sizes
        for item in (*graph.input, *graph.value_info, *graph.output)
        if (sizes := tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim)) and all(sizes)
    }
    try:
        macs = sum(_node_macs(node, shapes) for node in graph.node)
    except KeyError:
        return Work(None, parameters)
    return Work(macs // (batches[0].dim_value if batches else 1), parameters)


def _node_macs(node: Any, shapes: dict[str, tuple[int, ...]]) -> int:
    """Raises KeyError if the count cannot be known."""
    kind, inputs = node.op_type, node.input
    if kind in _UNCOUNTED or node.domain not in ("", "ai.onnx"):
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
    else:
        return 0
    return math.prod(shapes[node.output[0]]) * depth
