"""Making an int8 file take plain pixels, whatever pictures it was calibrated on."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import Quantization


def with_pixel_input(content: bytes, pixel_range: tuple[float, float]) -> bytes:
    """The file with an int8 input that runs from black to white, and a QUANTIZE to its own."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph, (black, white) = model.subgraphs[0], pixel_range
    if not black <= 0 <= white:
        raise ValueError(f"an int8 input cannot run from {black:g} to {white:g}, without zero")
    (old,), new, grid = graph.inputs, len(graph.tensors), Quantization.covering(black, white)
    pixels = schema.TensorT(graph.tensors[old].shape, schema.TensorType.INT8, name="image")
    pixels.quantization = schema.QuantizationParametersT(
        scale=[grid.scale], zeroPoint=[grid.zero_point]
    )
    if graph.tensors[old].type == schema.TensorType.INT8:
        code = schema.BuiltinOperator.QUANTIZE
        graph.operators.insert(0, schema.OperatorT(len(model.operatorCodes), [new], [old]))
        model.operatorCodes.append(schema.OperatorCodeT(code, version=1, builtinCode=code))
        graph.tensors.append(pixels)
        graph.inputs = [new]
        for signature in model.signatureDefs or ():
            signature.inputs[0].tensorIndex = new
    else:  # The file begins with a QUANTIZE already.
        graph.tensors[old] = pixels
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
