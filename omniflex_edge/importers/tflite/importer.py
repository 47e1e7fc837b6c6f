"""A `.tflite` file as a network that keeps its integers, with each layer proved against LiteRT."""

import struct
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import IMAGE, Floats, Network, Shape, passes
from omniflex_edge.graph.passes.layout import map_shape
from omniflex_edge.importers import pixels, refusals
from omniflex_edge.importers.source import End, Source, probes, prove_layers
from omniflex_edge.importers.tflite.translate import RESHAPES, TfliteTranslation, quantization
from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import read as reader
from omniflex_edge.tflite.read import Subgraph, Tensor

_QUANTIZED_DIMENSION_SLOT = 16


def read(path: Path) -> Source:
    content = _mended(reader.content_of(path), str(path))
    subgraph = reader.read(content, str(path))
    with refusals.refusing(path):
        refusals.within(len(subgraph.operators), refusals.MAX_LAYERS, "operators")
        if (len(subgraph.inputs), len(subgraph.outputs)) != (1, 1):
            raise InputError("it has several inputs or outputs")
        (tensor,), (output,) = subgraph.inputs, subgraph.outputs
        if any(tensor.dynamic_axes):
            raise InputError(f"its input's shape {tensor.shape} is not fixed")
        translation = TfliteTranslation({IMAGE: tensor.shape})
        values = translation.run(subgraph, [translation.pin(IMAGE, _map_shape(tensor, subgraph))])
        translated = translation.network([values[output]])
        network = passes.simplify(translated)
        if not network.quantization:
            raise InputError("it does not compute in int8: convert it with full int8 quantization")
        held = network.quantization[IMAGE]
        return Source(
            "tflite",
            network,
            inputs=(End(IMAGE, tensor.shape),),
            outputs=(End("output", translation.shape(values[output])),),
            proof=_prove(translated, translation.rounded, content, tensor, held.span),
            pixel_range=pixels.range_around(held, network.graph.input_shape),
            content=content,
        )


def _mended(content: bytes, name: str) -> bytes:
    """Old converters gave a depthwise layer's bias its kernel's quantized axis, which it lacks."""
    mended = bytearray(content)
    for tensor in reader.read(content, name).tensors:
        if len(tensor.shape) == 1 and len(tensor.scales) and tensor.quantized_axis:
            stored = schema.Model.GetRootAs(mended).Subgraphs(0).Tensors(tensor.index)
            table = stored.Quantization()._tab
            struct.pack_into("<i", mended, table.Pos + table.Offset(_QUANTIZED_DIMENSION_SLOT), 0)
    return bytes(mended)


def _map_shape(tensor: Tensor, subgraph: Subgraph) -> Shape:
    """The input's shape or, if it has no channels, the one that the model first gives it."""
    reshaped = (op.output for op in subgraph.operators if op.name in RESHAPES)
    maps = (t.shape for t in (tensor, *reshaped) if len(t.shape) == 4 and t.size == tensor.size)
    return map_shape(next(maps, (*tensor.shape, 1) if len(tensor.shape) == 3 else tensor.shape))


def _prove(
    translated: Network, rounded: dict[str, Tensor], content: bytes, tensor: Tensor, span: tuple
) -> str:
    try:
        runtime = interpreter.Interpreter(
            model_content=content, experimental_preserve_all_tensors=True
        )
        runtime.allocate_tensors()
    except RuntimeError as error:
        raise ValueError(f"LiteRT cannot run it: {error}") from None

    def theirs(name: str) -> Floats | None:
        if name not in rounded:
            return None
        stored = runtime.get_tensor(rounded[name].index).astype(np.float64)
        return (stored - rounded[name].zero_point) * float(rounded[name].scales[0])

    for sample in probes(translated.graph.input_shape, span):
        given = sample
        if tensor.dtype != "float32":
            given = quantization(tensor).round(sample).astype(int) + 128 * (tensor.dtype == "uint8")
        runtime.set_tensor(tensor.index, given.astype(tensor.dtype).reshape(tensor.shape))
        runtime.invoke()
        proof = prove_layers(translated, [sample[None]], theirs, "LiteRT")
    return proof
