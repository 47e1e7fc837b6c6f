"""An ONNX file as a network, proved against onnxruntime. A quantized one keeps its integers."""

from pathlib import Path

import numpy as np
import onnx

from omniflex_edge.graph import IMAGE, Floats, Shape, passes
from omniflex_edge.importers import pixels, refusals
from omniflex_edge.importers.onnx import file
from omniflex_edge.importers.onnx.oracle import OnnxRuntime
from omniflex_edge.importers.onnx.quantized import QuantizedTranslation
from omniflex_edge.importers.source import (
    TOLERANCE,
    Source,
    ends_of,
    input_names,
    probes_for,
    prove,
    prove_layers,
)
from omniflex_edge.support.errors import InputError

_MAX_BATCH = 1024
_HALF_TOLERANCE = 0.02


def read(path: Path) -> Source:
    model = file.load(path)
    with refusals.refusing(path):
        graph, weights = model.graph, {tensor.name for tensor in model.graph.initializer}
        given = [end for end in graph.input if end.name not in weights]
        shapes, batch = _shapes(given, list(graph.output))
        names = input_names(len(given))
        translation = QuantizedTranslation(
            dict(zip(names, shapes.values(), strict=True)), file.opset(model), batch
        )
        outputs = translation.run(graph, given)
        output_names = [end.name for end in graph.output]
        ends = ends_of(
            shapes.items(), zip(output_names, map(translation.shape, outputs), strict=True)
        )
        translated = translation.network(outputs)
        network = passes.simplify(translated)
        oracle = OnnxRuntime(
            model.SerializeToString(), shapes, output_names, translation.stored, batch
        )
        held, first = network.quantization.get(IMAGE), translation.stored[given[0].name].dtype
        stated = (0, 255) if first == np.uint8 else None
        inputs = [
            np.round(x) if stated and not held else x for x in probes_for(network, stated or (0, 1))
        ]
        if held:
            stated = pixels.range_around(held, pixels.picture_shape(ends.inputs[0], network.graph))
        if rounded := translation.rounded:
            session, wanted = oracle.open([*rounded.values()]), [*rounded.values(), *output_names]

            def traced(*sample: Floats) -> tuple[dict[str, Floats], list[Floats]]:
                found = oracle.run(session, wanted, [np.stack([x] * batch) for x in sample])
                return {x: each[0] for x, each in zip(rounded, found, strict=False)}, [
                    each[0] for each in found[len(rounded) :]
                ]

            proof = prove_layers(translated, inputs, traced, oracle.name)
        else:
            is_half = any(
                tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer
            )
            tolerance = _HALF_TOLERANCE if is_half else TOLERANCE
            proof = prove(passes.fold(network), inputs, oracle(*inputs), oracle.name, tolerance)
        return Source("onnx", network, ends, proof, stated, oracle=oracle)


def _shapes(
    inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
) -> tuple[dict[str, Shape], int]:
    """The inputs' shapes at a batch of 1, and the batch that the file is fixed at."""
    if not inputs or not outputs:
        raise InputError("it has no inputs or no outputs")
    declared = {
        end.name: [d.dim_value for d in end.type.tensor_type.shape.dim]
        for end in (*inputs, *outputs)
    }
    leading = {
        shape[0] if len(shape) > 1 else 1 for shape in (declared[end.name] for end in inputs)
    }
    leading |= {
        shape[0] for shape in (declared[end.name] for end in outputs) if shape and shape[0] > 0
    }
    batch = max(leading.pop(), 1) if len(leading) == 1 else 1
    refusals.within(batch, _MAX_BATCH, "samples in its fixed batch")
    shapes = {}
    for end in inputs:
        first, *rest = declared[end.name] or [1]
        if min(rest, default=1) < 1:
            shown = ", ".join(
                d.dim_param or str(d.dim_value or "?") for d in end.type.tensor_type.shape.dim
            )
            raise InputError(
                f"its input {refusals.printable(end.name)!r} has the shape "
                f"({refusals.printable(shown)}): export it with every size fixed but the batch"
            )
        shapes[end.name] = (1 if batch > 1 else max(first, 1), *rest)
    return shapes, batch
