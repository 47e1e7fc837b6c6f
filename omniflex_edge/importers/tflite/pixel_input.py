"""Making an int8 file take plain pixels, whatever range and layout it has."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import PIXELS, Quantization
from omniflex_edge.graph.signature import TensorSpec
from omniflex_edge.importers.pixels import PixelRange

_CODES, _TYPES = schema.BuiltinOperator, schema.TensorType


def with_pixel_input(
    content: bytes, pixel_range: PixelRange, held: Quantization, end: TensorSpec
) -> bytes:
    """The file behind an int8 input that runs from black to white, with its channels last.

    `held` is the scale of its own input.
    """
    model = schema.ModelT.InitFromPackedBuf(content)
    graph, (black, white) = model.subgraphs[0], np.broadcast_arrays(*pixel_range)
    (old,), shape = graph.inputs, (1, *end.picture) if end.layout else end.shape

    def tensor(
        shape: tuple,
        scale: np.ndarray | float,
        zero_point: int = 0,
        values: np.ndarray | None = None,
    ) -> int:
        scales = np.ravel(scale).tolist()
        new = schema.TensorT(list(shape), _TYPES.INT8, name=f"pixels{len(graph.tensors)}")
        new.quantization = schema.QuantizationParametersT(
            scale=scales,
            zeroPoint=[zero_point] * len(scales),
            quantizedDimension=(len(shape) - 1) * (len(scales) > 1),
        )
        if values is not None:
            new.type, new.buffer = getattr(_TYPES, values.dtype.name.upper()), len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        graph.tensors.append(new)
        return len(graph.tensors) - 1

    added = []

    def apply(code: int, version: int, inputs: list[int], output: int) -> int:
        added.append(schema.OperatorT(len(model.operatorCodes), inputs, [output]))
        model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
        return output

    if black.size == 1 and black <= 0 <= white:
        plain = Quantization.covering(float(black), float(white))
        x = image = tensor(shape, plain.scale, plain.zero_point)
    else:  # Only a layer with weights can give each channel its own offset.
        gain, offset = (np.broadcast_to(each, shape[-1:]) for each in (white - black, black))
        steps, image = np.abs(gain) / 127, tensor(shape, PIXELS.scale, PIXELS.zero_point)
        kernel = tensor((1, 1, 1, len(gain)), steps, values=np.int8(127 * np.sign(gain)))  # type: ignore[arg-type]
        bias = tensor(
            gain.shape,
            steps * PIXELS.scale,
            values=np.round(offset / steps / PIXELS.scale).astype(np.int32),
        )
        x = apply(
            _CODES.DEPTHWISE_CONV_2D,
            3,
            [image, kernel, bias],
            tensor(shape, held.scale, held.zero_point),
        )
        added[0].builtinOptionsType = schema.BuiltinOptions.DepthwiseConv2DOptions
        added[0].builtinOptions = schema.DepthwiseConv2DOptionsT(
            strideW=1, strideH=1, depthMultiplier=1
        )
    if end.layout == "chw":
        own, order = (
            graph.tensors[x].quantization,
            tensor((4,), np.zeros(0), values=np.array([0, 3, 1, 2], np.int32)),
        )
        x = apply(_CODES.TRANSPOSE, 2, [x, order], tensor(end.shape, own.scale, own.zeroPoint[0]))
    if graph.tensors[old].type == _TYPES.FLOAT32:  # The file's own QUANTIZE then reads int8.
        graph.tensors[old] = graph.tensors[tensor(end.shape, held.scale, held.zero_point)]
        graph.tensors.pop()
    apply(_CODES.QUANTIZE, 1, [x], old)
    graph.operators[:0], graph.inputs, graph.tensors[image].name = added, [image], "image"
    for signature in model.signatureDefs or ():
        signature.inputs[0].tensorIndex = image
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
