"""An ONNX file in memory, with its weights and without its functions."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import inliner
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from omniflex_edge.importers import refusals
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import read_bytes

MAX_FILE_BYTES = 512 * 2**20
MAX_NODES = 10_000
OLDEST_OPSET = 7


def load(path: Path) -> onnx.ModelProto:
    content = read_bytes(path, MAX_FILE_BYTES)
    with refusals.refusing(path):
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError:
            raise InputError("it is damaged or cut short, or no ONNX file") from None
        if not model.graph.node:
            raise InputError("it holds no ONNX graph")
        if opset(model) < OLDEST_OPSET:
            raise InputError(
                f"it has opset {opset(model)}, and the oldest that is read is {OLDEST_OPSET}"
            )
        refusals.within(_node_count(model), MAX_NODES, "nodes")
        model = inliner.inline_local_functions(model) if model.functions else model
        total = 0
        for tensor in filter(uses_external_data, _tensors(model.graph)):
            _load_data(tensor, path)
            refusals.within(
                total := total + len(tensor.raw_data), MAX_FILE_BYTES, "bytes of weights"
            )
    return model


def opset(model: onnx.ModelProto) -> int:
    return max(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0
    )


def _node_count(model: onnx.ModelProto) -> int:
    """With every call of a function written out."""
    functions = {(each.domain, each.name): each for each in model.functions}

    @cache
    def count(key: tuple[str, str]) -> int:
        return (
            sum(count((n.domain, n.op_type)) for n in functions[key].node)
            if key in functions
            else 1
        )

    try:
        return sum(count((node.domain, node.op_type)) for node in model.graph.node)
    except RecursionError:
        raise InputError("its functions call each other in a cycle") from None


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    if graph.sparse_initializer:
        raise InputError("it has sparse weights")
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)


def _load_data(tensor: onnx.TensorProto, path: Path) -> None:
    """A model may come from anyone, and must not copy some other file into its weights."""
    info = ExternalDataInfo(tensor)
    file = path.parent / info.location
    is_beside = file.name == info.location and "\\" not in info.location and not file.is_symlink()
    if not is_beside or not info.location.endswith((".data", ".onnx_data")):
        raise InputError(
            f"it keeps its weights in {refusals.printable(info.location)!r}, which is not a "
            ".data file beside it. Save them in the model, or in such a file"
        )
    if not file.is_file():
        raise InputError(
            f"its weights are in {refusals.printable(file.name)}, which is not beside it"
        )
    size, offset = file.stat().st_size, info.offset or 0
    length = size - offset if info.length is None else info.length
    if not 0 <= offset <= offset + length <= size:
        raise InputError(f"its {refusals.printable(file.name)} is cut short")
    refusals.within(length, MAX_FILE_BYTES, "bytes of weights")
    with file.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
