"""Writing a quantized TFLite file, operator by operator."""

from collections.abc import Sequence
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from omniflex_edge.graph import Quantization

# Each operator's options table, and its version in int8 and in int16. Old runtimes rely on the
# version to refuse what they cannot compute.
_OPERATORS = {
    "ADD": ("AddOptions", 2, 4),
    "AVERAGE_POOL_2D": ("Pool2DOptions", 2, 3),
    "BATCH_MATMUL": ("BatchMatMulOptions", 2, 3),
    "ARG_MAX": ("ArgMaxOptions", 2, 2),
    "CAST": (None, 3, 3),
    "CONCATENATION": ("ConcatenationOptions", 2, 3),
    "CONV_2D": ("Conv2DOptions", 3, 4),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", 3, 5),
    "EQUAL": (None, 1, 1),
    "FULLY_CONNECTED": ("FullyConnectedOptions", 5, 7),
    "GATHER": ("GatherOptions", 2, 4),
    "HARD_SWISH": (None, 1, 1),
    "LEAKY_RELU": ("LeakyReluOptions", 2, 3),
    "LOGISTIC": (None, 2, 3),
    "LOG_SOFTMAX": ("LogSoftmaxOptions", 2, 2),
    "MAXIMUM": (None, 2, 4),
    "MAX_POOL_2D": ("Pool2DOptions", 2, 3),
    "MEAN": ("ReducerOptions", 2, 3),
    "MINIMUM": (None, 2, 4),
    "MUL": ("MulOptions", 3, 4),
    "PADV2": (None, 2, 3),
    "PRELU": (None, 1, 1),
    "QUANTIZE": (None, 1, 1),
    "RESHAPE": (None, 1, 1),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", 3, 4),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", 2, 4),
    "RSQRT": (None, 2, 3),
    "SELECT_V2": (None, 1, 1),
    "SLICE": (None, 2, 4),
    "SOFTMAX": ("SoftmaxOptions", 2, 3),
    "STRIDED_SLICE": ("StridedSliceOptions", 2, 2),
    "SUB": ("SubOptions", 2, 5),
    "TANH": (None, 2, 3),
    "TRANSPOSE": (None, 2, 5),
}
PADDINGS = {"same": schema.Padding.SAME, "valid": schema.Padding.VALID}
ACTIVATIONS = {
    "linear": schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}


@dataclass(frozen=True)
class TensorHandle:
    index: int
    shape: tuple[int, ...]
    quant: Quantization


class _AlignedBuffer(schema.BufferT):
    """TFLite Micro reads constants where they lie, so they must be aligned for any type."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class Writer:
    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]
        self._codes: list[tuple[str, int]] = []
        self._names: set[str] = set()
        self._constants: dict[tuple[object, ...], int] = {}

    def activation(self, shape: Sequence[int], quant: Quantization, name: str = "") -> TensorHandle:
        dtype, scales = f"INT{quant.bits}", [quant.scale] * (quant.bits in (8, 16))
        index = self._tensor(
            shape, "BOOL" if quant.bits == 1 else dtype, scales, quant.zero_point, name
        )
        return TensorHandle(index, tuple(shape), quant)

    def constant(
        self,
        values: NDArray[np.integer],
        scales: Sequence[float] = (),
        zero_point: int = 0,
        axis: int = 0,
    ) -> int:
        """Several scales belong to `axis`. Equal constants are stored once."""
        content = values.astype(values.dtype.newbyteorder("<")).tobytes()
        key = (content, values.shape, tuple(scales), zero_point, axis)
        if key not in self._constants:
            index = self._tensor(values.shape, values.dtype.name.upper(), scales, zero_point, "")
            if axis:
                self._graph.tensors[index].quantization.quantizedDimension = axis
            self._graph.tensors[index].buffer = len(self._buffers)
            self._buffers.append(_AlignedBuffer(data=np.frombuffer(content, np.uint8)))
            self._constants[key] = index
        return self._constants[key]

    def apply(
        self,
        operator: str,
        inputs: Sequence[TensorHandle | int | tuple[int, ...]],
        shape: Sequence[int],
        quant: Quantization,
        name: str = "",
        **options: object,
    ) -> TensorHandle:
        """Append an operator. An input is a tensor, a constant's index, or a tuple of integers."""
        table, *versions = _OPERATORS[operator]
        first = next(tensor for tensor in inputs if isinstance(tensor, TensorHandle))
        code = (operator, versions[first.quant.bits == 16])
        if code not in self._codes:
            self._codes.append(code)
        indices = [self._index(item) for item in inputs]
        output = self.activation(shape, quant, name)
        entry = schema.OperatorT(self._codes.index(code), indices, [output.index])
        if table:
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(schema, f"{table}T")(**options)
        self._graph.operators.append(entry)
        return output

    def finish(self, inputs: dict[str, TensorHandle], outputs: dict[str, TensorHandle]) -> bytes:
        for name, tensor in (inputs | outputs).items():
            self._graph.tensors[tensor.index].name = name
        ends = [
            [schema.TensorMapT(name, t.index) for name, t in each.items()]
            for each in (inputs, outputs)
        ]
        self._graph.inputs, self._graph.outputs = (
            [end.tensorIndex for end in each] for each in ends
        )
        numbers = [
            (getattr(schema.BuiltinOperator, name), version) for name, version in self._codes
        ]
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(min(number, 127), version=version, builtinCode=number)
                for number, version in numbers
            ],
            subgraphs=[self._graph],
            description="omniflex-edge",
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(*ends, "serving_default")],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _index(self, item: TensorHandle | int | tuple[int, ...]) -> int:
        if isinstance(item, tuple):
            return self.constant(np.array(item, np.int32))
        return item.index if isinstance(item, TensorHandle) else item

    def _tensor(
        self, shape: Sequence[int], kind: str, scales: Sequence[float], zero_point: int, name: str
    ) -> int:
        index = len(self._graph.tensors)
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, kind))
        tensor.name = name if name and name not in self._names else f"t{index}"
        self._names.add(name)
        if len(scales):
            tensor.quantization = schema.QuantizationParametersT(
                scale=list(scales), zeroPoint=[zero_point] * len(scales)
            )
        self._graph.tensors.append(tensor)
        return index
