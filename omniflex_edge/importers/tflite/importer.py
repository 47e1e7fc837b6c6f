"""A `.tflite` file as a network, proved against LiteRT. An int8 one keeps its integers."""

import struct
from functools import partial
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import IMAGE, Floats, Quantized, passes
from omniflex_edge.graph.passes.layout import map_shape
from omniflex_edge.importers import pixels, refusals
from omniflex_edge.importers.source import (
    TOLERANCE,
    Source,
    ends_of,
    input_names,
    probes_for,
    prove,
    prove_layers,
)
from omniflex_edge.importers.tflite.oracle import LiteRt, run, value
from omniflex_edge.importers.tflite.translate import RESHAPES, TfliteTranslation
from omniflex_edge.importers.translation import Tensor as Value
from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import read as reader
from omniflex_edge.tflite.read import Subgraph, Tensor

_QUANTIZED_DIMENSION_SLOT = 16
_HYBRID_TOLERANCE = 0.05


def read(path: Path) -> Source:
    content = _mended(reader.content_of(path), str(path))
    subgraph = reader.read(content, str(path))
    with refusals.refusing(path):
        refusals.within(len(subgraph.operators), refusals.MAX_LAYERS, "operators")
        names = input_names(len(subgraph.inputs))
        translation = TfliteTranslation(
            {x: t.shape or (1,) for x, t in zip(names, subgraph.inputs, strict=True)}
        )
        values = translation.run(
            subgraph,
            [
                _enter(translation, *pair, subgraph)
                for pair in zip(names, subgraph.inputs, strict=True)
            ],
        )
        outputs = [values[tensor] for tensor in subgraph.outputs]
        ends = ends_of(
            zip(
                _names(content, subgraph.inputs, "Inputs"),
                (t.shape for t in subgraph.inputs),
                strict=True,
            ),
            zip(
                _names(content, subgraph.outputs, "Outputs"),
                map(translation.shape, outputs),
                strict=True,
            ),
        )
        translated = translation.network(outputs)
        network, oracle = passes.simplify(translated), LiteRt(content)
        inputs, held = probes_for(network), network.quantization.get(IMAGE)
        if translation.rounded:
            traced = partial(_traced, oracle.open(keep_tensors=True), translation.rounded)
            proof = prove_layers(translated, inputs, traced, oracle.name)
        else:
            # With int8 weights alone, LiteRT rounds each layer's input as it goes.
            is_hybrid = any(isinstance(w, Quantized) for w in translated.arrays.values())
            tolerance = _HYBRID_TOLERANCE if is_hybrid else TOLERANCE
            proof = prove(passes.fold(network), inputs, oracle(*inputs), oracle.name, tolerance)
        stated = (
            pixels.range_around(held, pixels.picture_shape(ends.inputs[0], network.graph))
            if held
            else None
        )
        return Source(
            "tflite",
            network,
            ends,
            proof,
            stated,
            tflite=content if network.quantization else None,
            oracle=oracle,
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


def _names(content: bytes, tensors: tuple[Tensor, ...], side: str) -> list[str]:
    """A signature's names for the ends, or else their tensors'."""
    model = schema.Model.GetRootAs(content)
    names = {t.index: model.Subgraphs(0).Tensors(t.index).Name() for t in tensors}
    for signature in [model.SignatureDefs(0)] if model.SignatureDefsLength() else ():
        count = min(getattr(signature, f"{side}Length")(), refusals.MAX_ENDS)
        names |= {
            end.TensorIndex(): end.Name() for end in map(getattr(signature, side), range(count))
        }
    return [(names[tensor.index] or b"").decode(errors="replace") for tensor in tensors]


def _enter(translation: TfliteTranslation, name: str, tensor: Tensor, subgraph: Subgraph) -> Value:
    """An input without channels has the shape that the model first gives it."""
    if any(tensor.dynamic_axes):
        raise InputError(f"its input's shape {tensor.shape} is not fixed")
    reshaped = (op.output for op in subgraph.operators if op.name in RESHAPES)
    maps = [t.shape for t in reshaped if len(t.shape) == 4 and t.size == tensor.size]
    if len(tensor.shape) == 4 or not maps or len(subgraph.inputs) > 1:
        return translation.enter(name)
    return translation.pin(name, map_shape(maps[0]))


def _traced(
    runtime: object, rounded: dict[str, Tensor], *sample: Floats
) -> tuple[dict[str, Floats], list[Floats]]:
    outputs = run(runtime, sample)
    return {
        x: value(runtime, t.index, float(t.scales[0]), t.zero_point) for x, t in rounded.items()
    }, outputs
