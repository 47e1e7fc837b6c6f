"""A .tflite file as plain records."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import read_bytes

MAX_FILE_BYTES = 256 * 2**20
MAX_OPERATORS = 10_000
MAX_TENSORS = 30_000
MAX_OPERANDS = 200_000
MAX_RANK = 8
MAX_ELEMENTS = 2**40


def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OPERATORS = _names(schema.BuiltinOperator)
_TYPES = {code: name.lower() for code, name in _names(schema.TensorType).items()}
_BITS = {name: int((re.findall(r"\d+", name) or [8])[0]) for name in _TYPES.values()}
_OPTIONS = _names(schema.BuiltinOptions)
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
_WEIGHTED = (*_CONVOLUTIONS, "FULLY_CONNECTED")
BINARY = ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "PRELU")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")

# The least and greatest rank of the leading inputs. Later stages index shapes on this promise.
_IMAGE, _MATRIX, _ANY = (4, 4), (2, MAX_RANK), (0, MAX_RANK)
_RANKS: dict[str, tuple[tuple[int, int], ...]] = {
    "CONV_2D": (_IMAGE, _IMAGE),
    "DEPTHWISE_CONV_2D": (_IMAGE, _IMAGE),
    "TRANSPOSE_CONV": (_ANY, _IMAGE, _IMAGE),
    "FULLY_CONNECTED": ((1, MAX_RANK), _MATRIX),
    "BATCH_MATMUL": (_MATRIX, _MATRIX),
    **dict.fromkeys(_POOLS, (_IMAGE,)),
    **dict.fromkeys((*BINARY, *REDUCTIONS, "SPLIT", "TRANSPOSE", "GATHER"), (_ANY, _ANY)),
}


@dataclass(frozen=True)
class Tensor:
    index: int
    dtype: str
    shape: tuple[int, ...]
    constant: bool = False
    variable: bool = False
    scales: int = 0
    """How many quantization scales it has: none, one, or one per channel."""
    zero_point: int = 0
    dynamic_axes: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        """The length of the last axis."""
        return self.shape[-1] if self.shape else 1

    @property
    def bytes(self) -> int:
        return -(-self.size * _BITS[self.dtype] // 8)


@dataclass(frozen=True)
class OperatorOptions:
    """The operator options that affect cost. Pairs are (height, width)."""

    window: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    adj_x: bool = False
    adj_y: bool = False


@dataclass(frozen=True)
class Operator:
    name: str
    """The builtin's name, such as CONV_2D, or `CUSTOM:` and the custom code."""
    inputs: tuple[Tensor, ...]
    """Without the optional inputs that were left out."""
    outputs: tuple[Tensor, ...]
    options: OperatorOptions = OperatorOptions()

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def data(self) -> Tensor:
        """The input that holds the activations."""
        return self.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(self.name, 0)]

    @property
    def macs(self) -> int:
        """Multiply-accumulates in a convolution or matrix product, padded taps included."""
        match self.name:
            case "CONV_2D":
                return self.output.size * math.prod(self.inputs[1].shape[1:])
            case "DEPTHWISE_CONV_2D":
                return self.output.size * math.prod(self.options.window)
            case "TRANSPOSE_CONV":
                return self.data.size * math.prod(self.inputs[1].shape[:3])
            case "FULLY_CONNECTED":
                return self.output.size * self.inputs[1].depth
            case "BATCH_MATMUL":
                return self.output.size * self.data.shape[-2 if self.options.adj_x else -1]
        return 0

    @property
    def weights(self) -> tuple[Tensor, ...]:
        """The constant inputs, without the integers that only give a shape or an axis."""
        return tuple(
            tensor
            for place, tensor in enumerate(self.inputs)
            if tensor.constant
            and (tensor.dtype not in ("int32", "int64") or (self.name in _WEIGHTED and place > 0))
        )

    @property
    def parameters(self) -> int:
        return sum(tensor.size for tensor in self.weights)


@dataclass(frozen=True)
class Subgraph:
    """The main subgraph, with its operators in the order they run."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    file_bytes: int
    subgraphs: int = 1
    planned_offline: bool = False

    @cached_property
    def macs(self) -> int:
        return sum(operator.macs for operator in self.operators)

    @cached_property
    def parameters(self) -> int:
        """Weights that several operators share count once."""
        return sum(tensor.size for tensor in {t for op in self.operators for t in op.weights})


def load(path: Path) -> Subgraph:
    return read(read_bytes(path, MAX_FILE_BYTES), str(path))


def read(content: bytes, name: str = "the model") -> Subgraph:
    """Parse a flatbuffer. `name` stands for it in error messages."""
    if content[4:8] != b"TFL3":
        raise InputError(f"{name} is not a .tflite file: it lacks the TFL3 identifier")
    try:
        return _graph(content)
    except InputError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    except (struct.error, TypeError, ValueError, IndexError):
        # The flatbuffer accessors check nothing, so a bad offset surfaces as one of these.
        raise InputError(f"{name} is damaged or cut short: it points outside itself") from None


def _graph(content: bytes) -> Subgraph:
    model = schema.Model.GetRootAs(content)
    if not model.SubgraphsLength():
        raise InputError("it has no graph")
    main = model.Subgraphs(0)
    count = _within(main.TensorsLength(), MAX_TENSORS, "tensors")
    tensors = tuple(_tensor(model, main.Tensors(i), i, len(content)) for i in range(count))
    count = _within(model.OperatorCodesLength(), MAX_OPERATORS, "operator codes")
    names = [_operator_name(model.OperatorCodes(i)) for i in range(count)]
    operands = 0

    def pick(length: int, vector: Callable[[], Any]) -> tuple[Tensor, ...]:
        nonlocal operands
        operands = _within(operands + length, MAX_OPERANDS, "operands")
        indices = vector().tolist() if length else []
        if not all(-1 <= index < len(tensors) for index in indices):
            raise InputError("it uses a tensor that it does not hold")
        return tuple(tensors[index] for index in indices if index >= 0)

    def ends(table: Any) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        return (
            pick(table.InputsLength(), table.InputsAsNumpy),
            pick(table.OutputsLength(), table.OutputsAsNumpy),
        )

    operators = []
    for place in range(_within(main.OperatorsLength(), MAX_OPERATORS, "operators")):
        table = main.Operators(place)
        if table.OpcodeIndex() >= len(names):
            raise InputError(f"operator {place} has no operator code")
        name, (inputs, outputs) = names[table.OpcodeIndex()], ends(table)
        if not _well_formed(name, inputs, outputs):
            raise InputError(f"operator {place} ({name}) has the wrong number or rank of tensors")
        operators.append(Operator(name, inputs, outputs, _options(table, name, inputs)))
    if not operators:
        raise InputError("it has no operators")
    count = _within(model.MetadataLength(), 1000, "metadata entries")
    offline = any(model.Metadata(i).Name() == b"OfflineMemoryAllocation" for i in range(count))
    inputs, outputs = ends(main)
    return Subgraph(
        tensors, tuple(operators), inputs, outputs, len(content), model.SubgraphsLength(), offline
    )


def _within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise InputError(f"it has {count:,} {what}; the limit is {limit:,}")
    return count


def _tensor(model: Any, table: Any, index: int, file_bytes: int) -> Tensor:
    rank = _within(table.ShapeLength(), MAX_RANK, "axes in one tensor")
    shape = tuple(table.ShapeAsNumpy().tolist()) if rank else ()
    dtype = _TYPES.get(table.Type())
    if dtype is None or min(shape, default=0) < 0 or table.Buffer() >= model.BuffersLength():
        raise InputError(f"tensor {index} has an invalid type, shape or buffer")
    _within(math.prod(filter(None, shape)), MAX_ELEMENTS, "elements in one tensor")
    signature = table.ShapeSignatureAsNumpy()[:rank] if table.ShapeSignatureLength() else ()
    buffer = model.Buffers(table.Buffer())
    if stored := buffer.DataLength():
        buffer.Data(stored - 1)  # Fails if the file was cut short.
    elif buffer.Offset() > 1:
        stored = buffer.Size()
        if buffer.Offset() + stored > file_bytes:
            raise IndexError
    quantization = table.Quantization()
    quantized = quantization is not None and quantization.ZeroPointLength() > 0
    return Tensor(
        index,
        dtype,
        shape,
        constant=stored > 0,
        variable=table.IsVariable(),
        scales=quantization.ScaleLength() if quantized else 0,
        zero_point=quantization.ZeroPoint(0) if quantized else 0,
        dynamic_axes=tuple(axis for axis, length in enumerate(signature) if length < 0),
    )


def _operator_name(table: Any) -> str:
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    if code != schema.BuiltinOperator.CUSTOM:
        return _OPERATORS.get(code, f"BUILTIN_{code}")
    custom = (table.CustomCode() or b"")[:80].decode(errors="replace")
    return "CUSTOM:" + "".join(filter(str.isprintable, custom))


def _well_formed(name: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> bool:
    if name.startswith(("CUSTOM", "BUILTIN")) or name in (
        "CALL_ONCE",
        "VAR_HANDLE",
        "ASSIGN_VARIABLE",
    ):
        return True
    ranks = _RANKS.get(name, (_ANY,))
    return (
        len(inputs) >= len(ranks)
        and all(low <= len(t.shape) <= high for t, (low, high) in zip(inputs, ranks, strict=False))
        and len(outputs) > 0
        and (_IMAGE not in ranks or len(outputs[0].shape) == 4)
    )


def _options(table: Any, name: str, inputs: tuple[Tensor, ...]) -> OperatorOptions:
    if name not in (*_CONVOLUTIONS, *_POOLS, "BATCH_MATMUL"):
        return OperatorOptions()
    kind = _OPTIONS.get(table.BuiltinOptionsType(), "NONE")
    stored = table.BuiltinOptions()
    if name == "BATCH_MATMUL" and stored is None:
        return OperatorOptions()
    expected = {
        "CONV_2D": "Conv2DOptions",
        "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
        "TRANSPOSE_CONV": "TransposeConvOptions",
        "BATCH_MATMUL": "BatchMatMulOptions",
    }.get(name, "Pool2DOptions")
    if stored is None or kind != expected:
        raise InputError(f"a {name} operator lacks its options")
    values = getattr(schema, kind)()
    values.Init(stored.Bytes, stored.Pos)
    if name == "BATCH_MATMUL":
        return OperatorOptions(adj_x=values.AdjX(), adj_y=values.AdjY())
    stride, dilation = (values.StrideH(), values.StrideW()), (1, 1)
    if name in _POOLS:
        window = (values.FilterHeight(), values.FilterWidth())
    else:
        window = (inputs[1].shape[1], inputs[1].shape[2])
        if name != "TRANSPOSE_CONV":
            dilation = (values.DilationHFactor(), values.DilationWFactor())
    if not all(0 < length < 2**16 for length in window + stride + dilation):
        raise InputError(f"a {name} operator has an impossible window, stride or dilation")
    return OperatorOptions(window, stride, dilation)
